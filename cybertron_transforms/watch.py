"""Checks, where the consumer runs, all that the plan of its input assumed."""

from collections.abc import Mapping

from cybertron_transforms.codec import Codec
from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.wire.frame_watch import stop_watching_frames, watch_frames
from cybertron_transforms.wire.marker import Alarm


class Watch:
    """Watches the steps that read an edge, for one bundle. A check says what went wrong."""

    def __init__(self, codec: Codec, steps: Mapping[str, StepObjects]) -> None:
        self._codec, self._steps = codec, steps
        self._alarm = Alarm()

    def check(self, thorough: bool = False) -> str | None:
        """Checks the guards. Call it around `setup`, and after `start_bundle`.

        After a bundle's last record, or its error, be `thorough`: that also looks at the code that
        the steps have come by since, for changes that it may have made and undone.
        """
        failure = self._codec.plan.guards.failure(self._steps, thorough)
        return failure or self._codec.classes.failure()

    def begin(self) -> None:
        """Call it before a bundle's first record."""
        if self._codec.plan.shrinks_text:
            watch_frames()

    def end(self) -> str | None:
        """Says so if code has seen what it was not sent. Call it however the bundle ends."""
        stop_watching_frames()
        return self._alarm.reason()
