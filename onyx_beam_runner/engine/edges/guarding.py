"""The receiving side of an edge on which Cybertron may have shrunk the values."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.watch import Watch
from cybertron_transforms.wire.marker import Alarm
from onyx_beam_runner.engine.edges.shrinking import SOME_SHRUNK
from onyx_beam_runner.engine.edges.wire import Wire, is_template
from onyx_runtime.errors import EncodingRefutedError, OnyxError
from onyx_runtime.executor.engine import Task


class InputGuard:
    """Makes a stage's task step back if its steps are not those that were analysed."""

    def __init__(self, wire: Wire | None, steps: Mapping[str, StepObjects]) -> None:
        self._wire, self._steps = wire, steps
        self._channels: tuple[int, ...] = ()
        self._watch: Watch | None = None  # Only while some of the input is shrunk.
        self._has_run = False

    @contextmanager
    def around(self, task: Task) -> Iterator[None]:
        self._channels = tuple(found.channel for found in task.stage.main_inputs)
        is_plain = task.work.plain_channels.issuperset(self._channels)
        # In a stream, a sender may take up shrinking in any later epoch.
        may_be_shrunk = SOME_SHRUNK in task.work.legend or task.work.turn is not None
        codec = self._wire.cybertron if self._wire and may_be_shrunk and not is_plain else None
        if self._wire:
            self._wire.may_be_shrunk = codec is not None
        if codec is None:
            self._watch, self._has_run = None, True
            with _expecting_no_marker():
                yield
            return
        if self._has_run and self._watch is None:  # Only a producer that ran again can cause this.
            self.step_back_for("records were shrunk after their reader had begun without guards")
        entries = (entry for entry in task.work.legend - {SOME_SHRUNK} if not is_template(entry))
        self.step_back_for(codec.legend.learn(entries))
        watch = self._watch = self._watch or Watch(codec, self._steps)
        watch.begin()
        try:
            self.check()
            yield
        except EncodingRefutedError:
            raise
        except BaseException:  # Changed code may have raised only because its records were shrunk.
            self.check(thorough=True)
            raise
        finally:
            alarm = watch.end()
        self.step_back_for(alarm)

    def check(self, thorough: bool = False) -> None:
        if self._watch:
            self.step_back_for(self._watch.check(thorough))

    def step_back_for(self, failure: str | None) -> None:
        if failure:
            raise EncodingRefutedError(self._channels, failure)


@contextmanager
def _expecting_no_marker() -> Iterator[None]:
    alarm = Alarm()
    try:
        yield
    finally:
        if reason := alarm.reason():
            raise OnyxError(f"A step got a record that Cybertron shrank for another: {reason}.")
