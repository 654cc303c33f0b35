"""What runs again when a consumer cannot use the encoding of its input."""

import pytest

from onyx_runtime.errors import Failure
from onyx_runtime.protocol.commands import Abort, Finish, Launch
from onyx_runtime.protocol.events import TaskFailed, TaskSteppedBack, Tick
from onyx_runtime.protocol.ids import Attempt
from tests.scheduler.plans import chain
from tests.scheduler.story import Story, joined

MAP0, MAP1, REDUCE0, REDUCE1 = (Attempt(stage, task) for stage in (0, 1) for task in (0, 1))


def reducing(*policies, **rules):
    story = Story(chain(2, 2).plan(*policies), **rules)
    story.tell(joined(0), joined(1))
    assert launched(story.finish(MAP0, MAP1)) == [REDUCE0, REDUCE1]
    return story


def launched(commands):
    return sorted(command.attempt for command in commands if isinstance(command, Launch))


def stepped_back(attempt, channel=0):
    return TaskSteppedBack(attempt, (channel,), "a guard failed")


@pytest.mark.parametrize("policy", ["pull", "push", "remote"])
def test_every_block_is_replaced_though_its_digest_is_equal(policy):
    story = reducing(policy)
    story.finish(REDUCE0)
    assert launched(story.tell(stepped_back(REDUCE1))) == [MAP0.retry(), MAP1.retry()]
    assert story.finish(MAP0.retry()) == []
    assert launched(story.finish(MAP1.retry())) == [REDUCE1.retry()]
    [manifest] = story.launches[REDUCE1.retry()].inputs
    assert [block.attempt for block in manifest.blocks] == [1, 1]
    plain = {attempt for attempt, launch in story.launches.items() if launch.work.plain_channels}
    assert plain == {MAP0.retry(), MAP1.retry(), REDUCE1.retry()}
    assert story.finish(REDUCE1.retry()) == [Finish()]


def test_a_random_producer_has_the_committed_consumer_redone_too():
    story = reducing()
    story.finish(REDUCE0)
    story.tell(stepped_back(REDUCE1))
    again = story.finish(MAP0.retry(), MAP1.retry(), digest=1)
    assert launched(again) == [REDUCE0.retry(), REDUCE1.retry()]


def test_producers_run_again_once_however_many_consumers_step_back():
    story = reducing()
    assert launched(story.tell(stepped_back(REDUCE0))) == [MAP0.retry()]
    story.finish(MAP0.retry())
    assert story.tell(stepped_back(REDUCE1), stepped_back(REDUCE1)) == []
    assert launched(story.finish(MAP1.retry())) == [REDUCE0.retry(), REDUCE1.retry()]


def test_stepping_back_uses_none_of_a_tasks_tries():
    story = reducing(max_attempts=2)
    story.finish(REDUCE0)
    story.tell(stepped_back(REDUCE1))
    story.finish(MAP0.retry(), MAP1.retry())
    failed = TaskFailed(REDUCE1.retry(), Failure("raised"))
    assert launched(story.tell(failed)) == [REDUCE1.retry().retry()]


def test_a_copy_that_steps_back_leaves_the_first_attempt_to_its_own_guards():
    story = reducing("speculate")
    story.finish(REDUCE0)
    assert launched(story.tell(Tick(10))) == [REDUCE1.retry()]
    assert story.tell(stepped_back(REDUCE1.retry())) == [Launch(MAP0.retry(), 0)]
    assert story.finish(MAP0.retry(), digest=1)[0] == Abort(REDUCE1, 1)


def test_input_that_was_freed_is_rebuilt_for_the_producers():
    story = Story(chain(1, 1, 1).plan())
    first, second, third = (Attempt(stage, 0) for stage in range(3))
    story.tell(joined(0))
    story.finish(first)
    story.finish(second)
    assert launched(story.tell(stepped_back(third, channel=1))) == [first.retry()]
    assert launched(story.finish(first.retry())) == [second.retry()]
    assert launched(story.finish(second.retry())) == [third.retry()]


def test_a_consumer_gets_the_legends_of_all_its_producers():
    story = Story(chain(2, 2).plan())
    story.tell(joined(0), joined(1))
    story.finish(MAP0, legends={0: [b"one", b"both"]})
    story.finish(MAP1, legends={0: [b"both", b"other"]})
    assert story.launches[REDUCE0].work.legend == {b"one", b"both", b"other"}
