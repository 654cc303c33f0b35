"""However a consumer's bindings change, `on` gives what `off` gives.

CYBERTRON_BINDING_SEEDS=first:last picks the seeds of the long case.
"""

import importlib
import os
import sys

import apache_beam as beam
import pytest

from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.random_bindings import make_case
from tests.support import run

MANY_SEEDS = range(*map(int, os.environ.get("CYBERTRON_BINDING_SEEDS", "100:135").split(":")))
CASES_IN_A_JOB = 25


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    loaded = []

    def load(case):
        for name, source in case.sources.items():
            (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        loaded.extend(case.sources)
        return importlib.import_module(next(iter(case.sources)))

    yield load
    for name in loaded:
        del sys.modules[name]


def outcome(modules, mode):
    """The outputs, and what Cybertron did for each seed."""

    def build(pipeline):
        start = pipeline | beam.Impulse()
        return [
            start
            | f"{seed}/Make" >> beam.FlatMap(module.records)
            | f"{seed}/Group" >> beam.GroupByKey()
            | f"{seed}/Consume" >> beam.ParDo(module.Consumer())
            | f"{seed}/Name" >> beam.Map(lambda found, seed: (seed, str(found)), seed)
            for seed, module in modules.items()
        ] | beam.Flatten()

    found = run(build, f"--onyx_cybertron={mode}", "--onyx_executors=1")
    plan, savings = found.result.record.plan, edge_savings(found.result.record)
    readers = {number: plan.stages[plan.channels[number].consumers[0]] for number in savings}
    by_seed = {readers[number].name.split("/")[0]: saving for number, saving in savings.items()}
    return sorted(found.elements), by_seed


@pytest.mark.long
@pytest.mark.timeout(600)
def test_changing_a_binding_in_any_way_leaves_the_answer_alone(load):
    seeds, steps_back = [*range(25), *MANY_SEEDS], 0
    for start in range(0, len(seeds), CASES_IN_A_JOB):
        cases = {s: make_case(f"rebinding_{s}", s) for s in seeds[start : start + CASES_IN_A_JOB]}
        modules = {seed: load(case) for seed, case in cases.items()}
        (expected, _), (actual, savings) = outcome(modules, "off"), outcome(modules, "on")
        assert len(expected) == 4 * len(cases)
        assert actual == expected
        unchanged = [savings[str(seed)] for seed, case in cases.items() if not case.is_changed]
        assert all(saving.records_shrunk == 4 for saving in unchanged), unchanged
        steps_back += sum(bool(saving.stepped_back) for saving in savings.values())
    assert steps_back >= len(seeds) / 10
