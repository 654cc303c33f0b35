"""The receiving side of an edge on which Cybertron may have shrunk the values."""

from collections.abc import Mapping
from types import TracebackType
from typing import Self

from cybertron_transforms.codec import Codec
from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.watch import Watch
from cybertron_transforms.wire.marker import Alarm
from onyx_runtime.errors import EncodingRefutedError, OnyxError
from onyx_runtime.executor.engine import Task


class InputGuard:
    """Surrounds one task, and makes it step back if its steps are not those that were analysed."""

    def __init__(self, task: Task, codec: Codec | None, steps: Mapping[str, StepObjects]) -> None:
        self._channels = tuple(found.channel for found in task.stage.main_inputs)
        self._alarm = Alarm()
        self._watch: Watch | None = None
        if codec and not task.work.plain_channels.issuperset(self._channels):
            self._step_back_for(codec.legend.learn(task.work.legend))
            labels = codec.plan.guards.labels
            self._watch = Watch(codec, {name: steps[name] for name in labels if name in steps})

    def __enter__(self) -> Self:
        self.check()
        if self._watch:
            self._watch.begin()
        return self

    def check(self, thorough: bool = False) -> None:
        if self._watch:
            self._step_back_for(self._watch.check(thorough))

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        alarm = self._watch.end() if self._watch else self._alarm.reason()
        if isinstance(error, EncodingRefutedError):
            return
        if self._watch is None:
            if alarm:
                raise OnyxError(f"A step got a record that Cybertron shrank for another: {alarm}.")
            return
        self._step_back_for(alarm)
        if error is not None:  # Changed code may have raised only because its records were shrunk.
            self.check(thorough=True)

    def _step_back_for(self, failure: str | None) -> None:
        if failure:
            raise EncodingRefutedError(self._channels, failure)
