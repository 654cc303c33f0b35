"""Following a chain of alarms that set each other, to tell whether dropping it would lose data."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from apache_beam.transforms import userstate

from onyx_beam_runner.engine.keyed.user_state import KeyState

_SINGLE_VALUED = (userstate.ReadModifyWriteRuntimeState, userstate.CombiningValueRuntimeState)
_BUFFERS = (list, dict, set, deque)
_RECENT_FIRINGS = 50


@dataclass
class AlarmChain:
    """An alarm and all that it sets in turn."""

    from_input: set[str]  # The states that had a value before it first fired.
    fewest_elements: int | None = None
    # These two start anew whenever the buffered elements get fewer.
    since: float = 0.0
    skipped_waits: int = 0
    _has_delivered: bool = False
    _seen: set[str] = field(default_factory=set)  # The states that its callbacks take.
    _quiet_firings: int = _RECENT_FIRINGS
    _unchanged_firings: int = 0
    _values: bytes = b""

    @contextmanager
    def watching(self, state: KeyState) -> Iterator[None]:
        """Goes around a firing."""

        def get_state(spec: userstate.StateSpec, key: object, window: object) -> Any:
            self._seen.add(spec.name)
            return type(state).get_state(state, spec, key, window)

        state.get_state = get_state  # type: ignore[method-assign]
        try:
            yield
        finally:
            del state.get_state

    def note_firing(self, state: KeyState, window: object, has_output: bool) -> None:
        elements = buffered_elements(state, window)
        if self.fewest_elements is None or elements < self.fewest_elements:
            self._has_delivered |= self.fewest_elements is not None
            self.fewest_elements, self.since, self.skipped_waits = elements, time.time(), 0
        self._has_delivered |= has_output
        self._quiet_firings = 0 if has_output else self._quiet_firings + 1
        self._unchanged_firings += 1
        if self.skipped_waits:
            with suppress(Exception):
                values = pickle.dumps([cell.read() for _, cell in _values(state, window)])
                if values != self._values:
                    self._values, self._unchanged_firings = values, 0

    def loss_if_dropped(self, state: KeyState, window: object) -> str | None:
        """What would be lost, in words. State that no callback of the chain takes is not."""
        for name in sorted(self._seen):
            cell = state.current.states.get((name, window))
            if cell is not None and _holds_elements(cell):
                return f"the state {name!r} still holds elements"
        for name, _ in () if self._has_delivered else _values(state, window):
            if name in self._seen & self.from_input:
                return f"it has given no output for the value in the state {name!r}"
        if max(self._quiet_firings, self._unchanged_firings) < _RECENT_FIRINGS and self._seen:
            return "it still changes its state and gives output"
        return None


def names_with_values(state: KeyState, window: object) -> set[str]:
    return {name for name, _ in _values(state, window)}


def buffered_elements(state: KeyState, window: object) -> int:
    """How many a window's bags, sets and lists hold, and those values that are collections."""
    elements, is_clear = state.contents(window)
    values = () if is_clear else (cell.read() for _, cell in _values(state, window))
    return elements + sum(len(value) for value in values if isinstance(value, _BUFFERS))


def _values(state: KeyState, window: object) -> Iterator[tuple[str, Any]]:
    """The window's value and combining states that are not clear."""
    for name in state.names:
        cell = state.current.states.get((name, window))
        if isinstance(cell, _SINGLE_VALUED) and not cell.is_clear:
            yield name, cell


def _holds_elements(cell: Any) -> bool:
    if isinstance(cell, _SINGLE_VALUED):
        return not cell.is_clear and isinstance(value := cell.read(), _BUFFERS) and bool(value)
    return bool(cell.count())
