"""Sites: groups of executors that reach each other over slower links than their own network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

USUAL_MBIT = 1000.0  # For a link whose speed was not given.
_SHARPNESS = 16  # Summing this power of the links' times comes close to taking the longest.
_MOST_SWEEPS = 8
# The share of a link's time that the site's opposite link loses: its acknowledgements and requests
# wait in the same queue. Without it, a thin link is filled to take a trifle off the opposite one.
_OPPOSITE_SHARE = 0.05
_TASKS_PER_SLOT = 2


@dataclass(frozen=True)
class Site:
    slots: int
    up_mbit: float = USUAL_MBIT
    down_mbit: float = USUAL_MBIT

    def tasks_for(self, by_size: float, partitions: int) -> int:
        """How many tasks read its part of a shuffle: enough for the bytes and for its slots."""
        return min(max(math.ceil(by_size), _TASKS_PER_SLOT * self.slots), partitions)


def slowest_mbit(sites: Mapping[str, Site], sender: str = "", receiver: str = "") -> float:
    """The slowest link that data may cross. An empty name stands for any site."""
    ups = [site.up_mbit for name, site in sites.items() if sender in ("", name)]
    downs = [site.down_mbit for name, site in sites.items() if receiver in ("", name)]
    return min([*ups, *downs], default=USUAL_MBIT)


def quickest_homes(held: Sequence[Sequence[int]], sites: Sequence[Site]) -> list[int]:
    """The site to read each partition at, so that the busiest link is done soonest.

    `held` has each site's bytes, by partition. Each partition starts where most of it is. Then,
    heaviest first, each moves to where it does best, until none moves.
    """
    sizes = np.array(held, float).T
    totals, own = sizes.sum(axis=1), np.eye(len(sites), dtype=bool)
    speeds = np.array([*(site.up_mbit for site in sites), *(site.down_mbit for site in sites)])
    scale = speeds * max(totals.sum(), 1) / speeds.min()  # So that no power overflows.

    def loads(partition: int) -> np.ndarray:
        """For each site that might read it: the time that it takes on each link, up and down."""
        sent, received = sizes[partition] * ~own, (totals[partition] - sizes[partition]) * own
        times = np.hstack([sent, received]) / scale
        return np.asarray(times + _OPPOSITE_SHARE * np.roll(times, len(sites), axis=1))

    homes, order = sizes.argmax(axis=1), np.argsort(-totals)[: np.count_nonzero(totals)]
    busy = sum((loads(one)[homes[one]] for one in order), np.zeros(len(speeds)))
    for _ in range(_MOST_SWEEPS):
        before = homes.copy()
        for partition in order:
            added = loads(partition)
            choices = busy - added[homes[partition]] + added
            costs = (choices**_SHARPNESS).sum(axis=1)
            if costs.min() < costs[homes[partition]]:
                homes[partition] = costs.argmin()
            busy = choices[homes[partition]]
        if (homes == before).all():
            break
    return list(map(int, homes))
