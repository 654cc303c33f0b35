import pytest

from onyx_runtime.scheduler import lineage
from onyx_runtime.scheduler.state import TaskStatus
from tests.scheduler.world import FAULTS, simulate


def test_random_plans_end_with_each_record_once_under_every_fault():
    counts = simulate(range(300))
    assert counts["Finish"] == 300
    assert all(counts[name] for name in (*FAULTS, "redone", "Abort", "Move", "Release", "Free"))


@pytest.mark.long
@pytest.mark.parametrize("first_seed", range(1000, 6000, 1000))
def test_thousands_more_random_plans_end_with_each_record_once(first_seed):
    assert simulate(range(first_seed, first_seed + 1000))["Finish"] == 1000


def test_no_finished_consumer_is_redone_in_a_deterministic_job():
    counts = simulate(range(100), chance_of_random=0)
    assert counts["recomputed"] and not counts["redone"]


def test_after_a_step_back_every_reader_gets_plain_blocks_and_each_record_once():
    counts = simulate(range(100), faults=["refute", "refute", "refute", "evict", "drain"])
    assert counts["Finish"] == 100 and counts["stepped back"] > 10


def test_an_eviction_with_enough_notice_costs_nothing():
    counts = simulate(range(100), faults=["drain"])
    assert counts["Move"] and counts["Release"] and not counts["recomputed"]


def test_pado_never_recomputes_delivered_output():
    counts = simulate(range(100), faults=["evict a transient"], policies=[["pado"]])
    assert counts["Launch"] > counts["Commit"] and not counts["recomputed"]


def _every_block(job, channel, reader):
    is_waiting = any(task.status is TaskStatus.WAITING and task.attempts for task in reader.tasks)
    return list(channel.blocks) if is_waiting and not job.running else []


def _only_mark_plain(job, channels):
    for number in channels:
        job.channels[number].is_plain = True


@pytest.mark.parametrize(
    ("name", "flawed", "complaint"),
    [
        ("_redo_consumers", lambda *_: None, "stale|lost or repeated"),
        ("_unreadable", _every_block, "neither lost nor stale"),
        ("_unreadable", lambda *_: [], "no progress|never ended"),
        ("make_plain", _only_mark_plain, "a block is shrunk"),
        ("_is_frozen", lambda *_: False, "rolled back|not the committed ones"),
    ],
)
def test_the_simulation_catches_a_flawed_scheduler(monkeypatch, name, flawed, complaint):
    monkeypatch.setattr(lineage, name, flawed)
    with pytest.raises(AssertionError, match=complaint):
        simulate(range(2000))
