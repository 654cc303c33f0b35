"""Each trap gives FnApiRunner's results, metrics and errors, with its ordinary rows on columns."""

from functools import cache

import pytest

from tests.columns.jobs import columns_by_step, metrics_of, run_cases
from tests.columns.traps import RAISING, TRAPS
from tests.support import ONYX, REFERENCE

QUICK = {"json changed", "json shuffled", "json read in Python", "patterns", "huge sum", "mean"}
QUICK |= {"row coder", "tags", "side inputs", "windows", "timestamps", "setting", "small table"}
QUICK |= {"large table", "table given", "later step, once", "later step, set", "dropped later"}
QUICK |= {"one object, emitted twice", "one object, with its own part", "table entry"}


def marked(names):
    return [pytest.param(n, marks=() if n in QUICK else pytest.mark.long) for n in names]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """Runs the quick traps, or the others, as one job. Each job is run once."""

    @cache
    def job(is_quick, runner, *flags):
        cases = {name: case for name, case in TRAPS.items() if (name in QUICK) == is_quick}
        return run_cases(tmp_path_factory.mktemp("traps"), cases, *flags, runner=runner)

    return job


@pytest.mark.parametrize("name", marked(TRAPS))
def test_results(job, name):
    (_, ours), (_, reference) = (job(name in QUICK, runner) for runner in (ONYX, REFERENCE))
    assert ours[name] == reference[name] != []


@pytest.mark.parametrize("name", marked(TRAPS))
def test_ordinary_rows_ran_on_columns(job, name):
    found = columns_by_step(job(name in QUICK, ONYX)[0].result)
    for step in TRAPS[name].lowered:
        assert found[f"{name}/{step}"].fallback_share < 0.6, found[f"{name}/{step}"]
    for step, use in found.items():
        assert not step.startswith(name) or "lowering it failed" not in (use.stopped_by or "")


def test_metrics(job):
    ours, reference = (metrics_of(job(True, runner)[0].result) for runner in (ONYX, REFERENCE))
    assert ours == reference != []


def test_a_change_by_a_later_step_is_given_as_the_reason(job):
    reason = columns_by_step(job(True, ONYX)[0].result)["later step, once/Step"].stopped_by
    assert reason.startswith("traps.py:") and reason.endswith(
        "it reads `level`, which changes here"
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "flag", ["--onyx_memory=1M", "--onyx_cybertron=on", "--onyx_cybertron=off"]
)
@pytest.mark.parametrize("is_quick", [True, False])
def test_results_under_other_settings(job, is_quick, flag):
    assert job(is_quick, ONYX, flag)[1] == job(is_quick, REFERENCE)[1]


@pytest.mark.parametrize("name", marked(RAISING))
def test_an_odd_row_raises_its_own_error(tmp_path, name):
    error, case = RAISING[name]
    with pytest.raises(error, match=f"{name}/Step"):
        run_cases(tmp_path, {name: case}, "--onyx_max_attempts=1")
