"""Checks, where the consumer runs, all that the plan of its input assumed."""

from collections.abc import Mapping
from types import CodeType, FunctionType

from cybertron_transforms.codec import Codec
from cybertron_transforms.usercode.guards import StepObjects
from cybertron_transforms.usercode.reachable_code import ReachableCode
from cybertron_transforms.wire.auditing import Arrival, listen, stop_listening
from cybertron_transforms.wire.marker import Alarm


class Watch:
    """Watches the steps that read an edge. A check says what went wrong.

    Keep it for as long as the steps, since what they load in one bundle may run in the next.
    If the plan moves code, the steps' functions are rewritten from a check that passes to `end`.
    """

    def __init__(self, codec: Codec, steps: Mapping[str, StepObjects]) -> None:
        self._codec, self._guards = codec, codec.plan.guards
        self._steps = {label: steps[label] for label in self._guards.labels if label in steps}
        self._reach = ReachableCode(self._guards.own_packages)
        self._arrivals: set[Arrival] = set()
        self._alarm = Alarm()
        self._originals: dict[FunctionType, CodeType] = {}  # Of those that are rewritten now.

    def begin(self) -> None:
        """Call it before each bundle, and before `setup` if that can be done."""
        self._alarm = Alarm()
        listen(self._arrivals, guards_frames=self._codec.plan.shrinks_text)

    def check(self, thorough: bool = False) -> str | None:
        """Checks the guards. Call it around `setup`, and after `start_bundle`.

        After a bundle's last record, or its error, be `thorough`: that also looks at the code that
        the steps have come by since, for changes that it may have made and undone.
        """
        self._restore()
        try:
            failure = self._alarm.reason() or self._guards.failure(self._steps)
            failure = failure or self._codec.classes.failure()
            return failure or (self._doubt() if thorough else None) or self._rewrite()
        except Exception as error:  # Some objects raise when they are merely looked at.
            return f"the guards could not be checked ({type(error).__name__})"

    def end(self) -> str | None:
        """Says so if code has seen what it was not sent. Call it however the bundle ends."""
        stop_listening()
        self._restore()
        return self._alarm.reason()

    def _rewrite(self) -> str | None:
        for rewrite in self._codec.rewrites:
            for function in self._guards.objects(self._steps, rewrite.function):
                if function in self._originals:
                    return f"two copies of `{function.__qualname__}` have become one"
                original = self._originals[function] = function.__code__
                function.__code__ = self._codec.rewritten(rewrite, original)
        return None

    def _restore(self) -> None:
        while self._originals:
            function, original = self._originals.popitem()
            if self._codec.is_rewritten(function.__code__):  # Or else a guard is about to fail.
                function.__code__ = original

    def _doubt(self) -> str | None:
        reach = self._reach
        reach.add(*(part for step in self._steps.values() for part in step))
        reach.add_running_threads()
        while self._arrivals:
            reach.add_unpickled(self._arrivals.pop())
        failure = self._guards.failure(self._steps, reach)
        reach.start_again()
        if reach.frame_reader:
            return f"{reach.frame_reader} can read any local variable"
        return failure
