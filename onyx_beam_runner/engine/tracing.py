"""Leaving a trail of the running step, for a task that keeps killing its process."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from onyx_beam_runner.compat.metrics import Cursor
from onyx_beam_runner.engine.steps.base import LiveStep
from onyx_runtime.executor.trail import NO_STEP


@contextmanager
def tracing(
    cursor: Cursor, steps: Mapping[int, LiveStep], trail: memoryview | None
) -> Iterator[None]:
    """Records each step that the cursor enters. It changes class, so untraced runs pay nothing."""
    if trail is None:
        yield
        return
    word = trail
    vertices: dict[object, int] = {step: vertex for vertex, step in steps.items()}

    class TracingCursor(Cursor):
        __slots__ = ()

        def __setattr__(self, name: str, value: object) -> None:
            word[0] = vertices.get(value, NO_STEP)
            super().__setattr__(name, value)

    cursor.__class__ = TracingCursor
    try:
        yield
    finally:
        cursor.__class__ = Cursor
