"""The simulation under the `sites` policy, and the choice of each partition's site."""

import random
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest

from onyx_ir.built_in_policies import SITES
from onyx_ir.resources import Resources
from onyx_ir.runtime_passes import DEFAULT_RUNTIME_PASSES
from onyx_ir.sites import Site, quickest_homes
from onyx_runtime.protocol import commands as c
from onyx_runtime.protocol import events as e
from onyx_runtime.scheduler.base import Rules
from onyx_runtime.scheduler.standard import StandardScheduler
from tests.scheduler import plans, world

THREE = {"a": Site(2, 10, 10), "b": Site(1, 100, 5), "c": Site(2, 50, 200)}


class WorldOfSites(world.World):
    def __init__(self, seed, **options):
        super().__init__(seed, **options)
        passes = [*DEFAULT_RUNTIME_PASSES, *SITES.runtime_passes]
        self._scheduler = StandardScheduler(
            self.plan, Rules(runtime_passes=passes, max_attempts=99)
        )

    def _tell(self, *events):
        super()._tell(*map(self._with_sites, events))

    def _with_sites(self, event):
        if isinstance(event, e.ExecutorJoined):
            return replace(event, site="abc"[event.executor % 3])
        if isinstance(event, e.TaskFinished):
            outputs = {n: replace(one, bytes=one.bytes << 18) for n, one in event.outputs.items()}
            return replace(event, outputs=outputs)
        return event

    def _carry_out(self, command):
        if isinstance(command, c.Launch):
            self.counts["within a site"] += any(one.id.site for one in command.inputs)
            self.counts["relayed"] += bool(command.work.relays)
            for position, holders in command.work.distant.items():
                self.counts["fetched ahead"] += 1
                assert holders <= command.inputs[position].holders
                assert all(holder % 3 != command.on % 3 for holder in holders)
        super()._carry_out(command)


def test_random_plans_over_sites_end_with_each_record_once_under_every_fault(monkeypatch):
    monkeypatch.setattr(plans, "Resources", partial(Resources, sites=THREE))
    monkeypatch.setattr(world, "World", WorldOfSites)
    policies = [["sites"], ["sites"], ["sites", "speculate"], ["pado", "sites"], ["push", "sites"]]
    counts = world.simulate(range(200), policies=policies)
    assert counts["Finish"] == 200
    assert counts["within a site"] and counts["relayed"] and counts["redone"]
    assert counts["fetched ahead"]


def busiest_link(held, sites, homes):
    held, is_home = np.array(held), np.arange(len(sites))[:, None] == np.array(homes)
    sent, received = (held * ~is_home).sum(1), ((held.sum(0) - held) * is_home).sum(1)
    return max(max(a / s.up_mbit, b / s.down_mbit) for a, b, s in zip(sent, received, sites))  # noqa: B905


@pytest.mark.parametrize("seed", range(10))
def test_the_chosen_sites_are_nearly_the_best_of_all_choices(seed):
    rng = random.Random(seed)
    sites = [Site(1, rng.choice([5, 20, 100]), rng.choice([5, 20, 100])) for _ in range(3)]
    shares = [rng.choice([1, 3, 9]) for _ in sites]
    held = [[share * rng.randint(80, 120) for _ in range(240)] for share in shares]
    splits = (one for one in product(range(0, 241, 8), repeat=2) if sum(one) <= 240)
    choices = ([0] * a + [1] * b + [2] * (240 - a - b) for a, b in splits)
    best = min(busiest_link(held, sites, homes) for homes in choices)
    assert busiest_link(held, sites, quickest_homes(held, sites)) < 1.08 * best


def test_keys_that_each_lie_in_one_site_stay_there():
    held = [[5, 0, 0, 7, 0], [0, 900, 0, 0, 0], [0, 0, 1, 0, 0]]
    assert quickest_homes(held, list(THREE.values()))[:4] == [0, 1, 2, 0]


def test_a_thin_link_is_not_filled_to_take_a_trifle_off_the_opposite_one():
    sites = [Site(1, 100, 100), Site(1, 2, 1)]
    assert set(quickest_homes([[150] * 400, [10] * 400], sites)) == {0}
