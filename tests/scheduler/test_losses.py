"""What a crash, an eviction or a damaged block makes run again."""

import pickle

from onyx_ir.properties import RESERVED, TRANSIENT, Pattern
from onyx_runtime.errors import Failure
from onyx_runtime.protocol.commands import Abort, Fail, Finish, Free, Launch
from onyx_runtime.protocol.events import (
    ExecutorExpected,
    ExecutorLost,
    TaskCrashed,
    TaskFailed,
    TaskInterrupted,
    Tick,
)
from onyx_runtime.protocol.ids import Attempt, PieceId
from onyx_runtime.scheduler.setbacks import MOST_CRASHES, MOST_FRUITLESS_TRIES
from tests.scheduler.plans import chain
from tests.scheduler.story import Story, joined

MAP0, MAP1, REDUCE0, REDUCE1 = (Attempt(stage, task) for stage in (0, 1) for task in (0, 1))


def reducing(sketch=None):
    """Each of two executors has run a map, and is running a reducer."""
    story = Story((sketch or chain(2, 2)).plan())
    assert story.tell(joined(0), joined(1)) == [Launch(MAP0, 0), Launch(MAP1, 1)]
    assert story.finish(MAP0, MAP1) == [Launch(REDUCE0, 0), Launch(REDUCE1, 1)]
    return story


def test_only_the_lost_block_is_rebuilt_and_a_finished_consumer_stays():
    story = reducing()
    story.finish(REDUCE0)
    assert story.tell(ExecutorLost(1)) == [Launch(MAP1.retry(), 0)]
    assert story.finish(REDUCE1) == []  # A late message from the dead.
    assert story.finish(MAP1.retry()) == [Launch(REDUCE1.retry(), 0)]
    assert story.finish(MAP1.retry()) == []  # A duplicate.
    assert story.finish(REDUCE1.retry()) == [Finish()]


def test_a_changed_digest_redoes_finished_and_running_consumers():
    story = Story(chain(2, 3).plan())
    story.tell(joined(0, slots=2), joined(1))
    story.finish(MAP0, MAP1)
    placed = {story.launches[Attempt(1, task)].on: Attempt(1, task) for task in range(3)}
    assert placed == {0: Attempt(1, 2), 1: REDUCE1}
    story.finish(REDUCE0)
    assert story.tell(ExecutorLost(1)) == [Launch(MAP1.retry(), 0)]
    assert story.finish(MAP1.retry(), digest=1) == [
        Abort(Attempt(1, 2), 0),
        Launch(REDUCE0.retry(), 0),
        Launch(REDUCE1.retry(), 0),
    ]


def test_a_lost_block_whose_consumers_have_finished_or_read_it_is_not_rebuilt():
    story = reducing()
    story.finish(REDUCE1)
    assert story.tell(ExecutorLost(1)) == []
    assert story.finish(REDUCE0) == [Finish()]


def test_a_loss_reaches_back_through_freed_blocks():
    story = reducing(chain(2, 2, 1))
    assert story.finish(REDUCE0, REDUCE1) == [Free(0), Launch(Attempt(2, 0), 0)]
    assert story.tell(ExecutorLost(0)) == [Launch(MAP0.retry(), 1)]
    assert story.finish(MAP0.retry()) == [Launch(MAP1.retry(), 1)]
    assert story.finish(MAP1.retry()) == [Launch(REDUCE0.retry(), 1)]
    assert story.finish(REDUCE0.retry()) == [Free(0), Launch(Attempt(2, 0, 1), 1)]


def test_a_damaged_block_is_rebuilt_once_however_many_readers_miss_it():
    story, missing = reducing(), ("damaged", (PieceId(0, 1, 0),), 1)
    assert story.tell(TaskInterrupted(REDUCE0, *missing)) == [Launch(MAP1.retry(), 0)]
    assert story.finish(MAP1.retry()) == [Launch(REDUCE0.retry(), 0)]
    assert story.tell(TaskInterrupted(REDUCE1, *missing)) == [Launch(REDUCE1.retry(), 1)]


def test_a_finalisation_sees_the_same_input_in_every_attempt():
    sketch = chain(1)
    [writer] = sketch.vertices
    publisher = sketch.add("publish", writer, pattern=Pattern.MANY_TO_ONE, final=True)
    sketch.add("after", writer, sides=[publisher], tasks=1)
    story, publish = Story(sketch.plan()), Attempt(1, 0)
    story.tell(joined(0))
    assert story.finish(MAP0) == [Launch(publish, 0)]
    assert story.tell(ExecutorLost(0), joined(1)) == [Launch(MAP0.retry(), 1)]
    assert story.finish(MAP0.retry(), digest=1) == [Launch(publish.retry(), 1)]
    assert story.launches[publish.retry()].inputs == story.launches[publish].inputs


def test_pushes_to_a_peer_whose_death_is_not_yet_known_back_off():
    story = Story(chain(1, 2).plan("push"))
    story.tell(joined(0), joined(1))
    attempt = MAP0
    for tenths in range(600):
        story.tell(Tick(tenths / 10), TaskInterrupted(attempt, "refused"))
        attempt = max(story.launches)
    assert 20 < attempt.number < 40
    story.tell(TaskInterrupted(attempt, "refused"))
    [launch] = story.tell(ExecutorLost(1))
    assert launch.routes == {0: (0, 0)}


def test_exceptions_use_up_attempts_and_evictions_do_not():
    story, failure = Story(chain(1).plan(), max_attempts=2), Failure("raised")
    story.tell(joined(0))
    for number in range(10):
        lost = ExecutorLost(number, evicted=True)
        assert story.tell(lost, joined(number + 1)) == [
            Launch(Attempt(0, 0, number + 1), number + 1)
        ]
    assert story.tell(TaskFailed(Attempt(0, 0, 10), failure)) == [Launch(Attempt(0, 0, 11), 10)]
    assert story.tell(TaskFailed(Attempt(0, 0, 11), failure)) == [Fail(failure)]


def test_a_task_that_keeps_crashing_is_traced_and_then_fails_the_job():
    story = Story(chain(1).plan())
    story.tell(joined(0))
    for number in range(MOST_CRASHES):
        [command] = story.tell(TaskCrashed(Attempt(0, 0, number), "was killed by SIGSEGV"))
    assert [launch.work.traced for launch in story.launches.values()][:3] == [False, False, True]
    assert "its process was killed by SIGSEGV while running '0'" in command.failure.summary


def test_output_that_keeps_getting_lost_is_sheltered_and_at_last_fails_the_job():
    story = Story(chain(2, 1).plan(transient=1))
    story.tell(joined(0, TRANSIENT))
    for number in range(MOST_FRUITLESS_TRIES):
        story.finish(Attempt(0, 0, number))
        commands = story.tell(ExecutorLost(number), joined(number + 1, TRANSIENT))
    sheltered = [story.launches[Attempt(0, 0, n)].work.shelter_bytes > 0 for n in range(3)]
    assert sheltered == [False, False, True]
    assert "makes no progress" in commands[-1].failure.summary


def test_a_placement_waits_for_an_executor_on_its_way_and_fails_by_name_without_one():
    sketch = chain()
    sketch.add("Infer", tasks=1, placement="gpu")
    story = Story(sketch.plan(reserved=1, gpu=1))
    assert story.tell(joined(0, RESERVED), ExecutorExpected(1, "gpu")) == []
    [failed] = story.tell(ExecutorLost(1))
    assert "'Infer' needs an executor of type 'gpu'" in failed.failure.summary


def test_all_consumers_share_one_manifest_and_pushed_blocks_one_list_of_homes():
    story = Story(chain(2, 2).plan("push"))
    story.tell(joined(0), joined(1))
    for attempt in (MAP0, MAP1):  # As they come off the wire, they share nothing.
        story.launches[attempt] = pickle.loads(pickle.dumps(story.launches[attempt]))
    story.finish(MAP0, MAP1)
    [manifest], [other] = (story.launches[attempt].inputs for attempt in (REDUCE0, REDUCE1))
    assert manifest is other
    assert manifest.blocks[0].homes is manifest.blocks[1].homes
