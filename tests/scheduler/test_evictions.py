"""Pado, draining and copies of stragglers."""

from onyx_ir.properties import TRANSIENT, Pattern
from onyx_runtime.protocol.commands import Abort, Finish, Launch, Move, Release
from onyx_runtime.protocol.events import (
    ExecutorDraining,
    ExecutorExpected,
    ExecutorLost,
    PiecesMoved,
    TaskCrashed,
    TaskInterrupted,
    Tick,
)
from onyx_runtime.protocol.ids import Attempt, PieceId
from tests.scheduler.plans import chain
from tests.scheduler.story import Story, joined

MAP0, MAP1, MAP2, REDUCE = Attempt(0, 0), Attempt(0, 1), Attempt(0, 2), Attempt(1, 0)
PIECE0, PIECE1 = PieceId(0, 0, 0), PieceId(0, 1, 0)


def under_pado(sketch):
    return Story(sketch.plan("pado", reserved=1, transient=2))


def test_an_eviction_reruns_only_the_output_not_yet_delivered():
    story = under_pado(chain(2, 1))
    assert story.tell(joined(0), joined(1, TRANSIENT, 2)) == [Launch(MAP0, 1), Launch(MAP1, 1)]
    assert story.launches[MAP0].routes == {0: (0,)}
    story.finish(MAP0)
    assert story.tell(ExecutorLost(1), ExecutorExpected(2, TRANSIENT)) == []
    assert story.tell(joined(2, TRANSIENT)) == [Launch(MAP1.retry(), 2)]
    assert story.finish(MAP1.retry()) == [Launch(REDUCE, 0)]


def test_transient_work_runs_on_a_reserved_executor_once_no_transient_one_is_coming():
    story = under_pado(chain(1, 1))
    assert story.tell(joined(0), ExecutorExpected(1, TRANSIENT)) == []
    assert story.tell(ExecutorLost(1)) == [Launch(MAP0, 0)]


def test_a_task_that_outlasts_transient_executors_moves_to_a_reserved_one():
    story = under_pado(chain(1, 1))
    story.tell(joined(0), joined(1, TRANSIENT))
    for executor in range(1, 5):
        story.tell(ExecutorLost(executor), joined(executor + 1, TRANSIENT))
    assert [launch.on for launch in story.launches.values()] == [1, 2, 3, 4, 0]


def test_a_later_round_runs_where_its_input_is_cached():
    sketch = chain(1, 2)
    grouped = model = sketch.vertices[-1]
    for name in ("first", "second"):
        model = sketch.add(name, grouped, pattern=Pattern.ONE_TO_ONE, sides=[model])
    story = under_pado(sketch)
    story.tell(joined(0, slots=2), joined(1, TRANSIENT), joined(2, TRANSIENT))
    story.finish(MAP0)
    first = story.finish(Attempt(1, 0), Attempt(1, 1))[1:]
    where = {launch.attempt.task: launch.on for launch in first}
    assert set(where.values()) == {1, 2}
    # The other executor is free first, so without the cache the two tasks would swap.
    second = story.finish(Attempt(2, 1), Attempt(2, 0))
    assert {one.attempt.task: one.on for one in second if isinstance(one, Launch)} == where


def draining():
    """Executor 0 holds one map's block and runs another when its notice comes."""
    story = Story(chain(3, 1).plan())
    story.tell(joined(0), joined(1))
    assert story.finish(MAP0) == [Launch(MAP2, 0)]
    assert story.tell(ExecutorDraining(0)) == [Move(0, 1, (PIECE0,))]
    return story


def test_a_draining_executor_finishes_its_task_moves_its_blocks_and_gets_no_more():
    story, piece2 = draining(), PieceId(0, 2, 0)
    assert story.tell(PiecesMoved(0, 1, (PIECE0,))) == []
    assert story.finish(MAP2) == [Move(0, 1, (piece2,))]
    assert story.tell(PiecesMoved(0, 1, (piece2,))) == [Release(0)]
    assert story.tell(ExecutorLost(0)) == []
    assert story.finish(MAP1) == [Launch(REDUCE, 1)]


def test_a_move_to_an_executor_that_has_since_gone_is_made_again():
    story = draining()
    story.tell(ExecutorLost(1), joined(2))
    assert story.tell(PiecesMoved(0, 1, (PIECE0,))) == [Move(0, 2, (PIECE0,))]


def test_a_failed_move_goes_elsewhere_and_then_the_block_is_given_up():
    story = draining()
    assert story.tell(PiecesMoved(0, 1, ())) == []
    assert story.tell(joined(2)) == [Move(0, 2, (PIECE0,))]
    assert story.tell(PiecesMoved(0, 2, ())) == []
    assert story.finish(MAP2) == [Release(0)]


def test_an_executor_stays_for_a_reader_that_started_before_the_move():
    story = Story(chain(2, 1, 1).plan())
    story.tell(joined(0), joined(1))
    assert story.finish(MAP0, MAP1) == [Launch(REDUCE, 0)]
    assert story.tell(ExecutorDraining(1)) == [Move(1, 0, (PIECE1,))]
    assert story.tell(PiecesMoved(1, 0, (PIECE1,))) == []
    assert Release(1) in story.finish(REDUCE)


def test_a_notice_may_come_before_its_executor_has_joined():
    story = Story(chain(1).plan())
    assert story.tell(ExecutorExpected(0, TRANSIENT), ExecutorDraining(0), joined(1)) == [
        Launch(MAP0, 1)
    ]
    assert story.tell(joined(0, TRANSIENT)) == [Release(0)]


def test_a_worker_that_dies_of_the_notice_is_no_crash():
    story = Story(chain(1).plan())
    story.tell(joined(0))
    for number in range(10):
        died = TaskCrashed(Attempt(0, 0, number), "was killed by SIGTERM")
        story.tell(ExecutorDraining(number), died, joined(number + 1))
    assert story.finish(Attempt(0, 0, 10)) == [Finish()]


def straggling(*policies):
    story = Story(chain(2, 1).plan(*policies))
    story.tell(joined(0), joined(1))
    story.tell(Tick(1))
    story.finish(MAP0)
    assert story.tell(Tick(1.9)) == []
    return story


def test_a_straggler_gets_a_copy_and_the_first_to_finish_counts():
    story = straggling("speculate")
    assert story.tell(Tick(2.1)) == [Launch(MAP1.retry(), 0)]
    assert story.finish(MAP1.retry()) == [Abort(MAP1, 1), Launch(REDUCE, 0)]
    assert story.finish(MAP1, digest=1) == []


def test_a_copy_that_fails_is_not_repeated():
    story = straggling("speculate")
    story.tell(Tick(2.1))
    assert story.tell(TaskInterrupted(MAP1.retry(), "its input is gone"), Tick(60)) == []


def test_nothing_is_copied_unless_the_policy_says_so():
    assert straggling().tell(Tick(60)) == []
