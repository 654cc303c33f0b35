"""The search for changed tables fails at its limits, and never reports that nothing changes."""

import pytest

from onyx_beam_runner.engine.columns.interpreter import changes

TABLE = {}


def remember():
    TABLE["seen"] = True


def step():
    remember()


@pytest.mark.parametrize("limit", ["_MOST_CALLS", "_DEEPEST_CALL"])
def test_a_search_that_is_cut_short_raises(limit, monkeypatch):
    assert [one.name for one in changes.effects_of(step, None, [], {}).changes] == ["TABLE"]
    monkeypatch.setattr(changes, limit, 0)
    with pytest.raises(RecursionError):
        changes.effects_of(step, None, [], {})
