"""One key's state, as a DoFn sees it. In a batch job it is held only until the key's last timer."""

import copy
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate

from onyx_beam_runner.compat.dofns import combine_callable
from onyx_beam_runner.engine.keyed.bag_state import Bag
from onyx_beam_runner.engine.keyed.ordered_state import OrderedList
from onyx_beam_runner.engine.keyed.set_state import Set
from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory
from onyx_beam_runner.engine.keyed.timers import KeyTimers, TimerHandle


class OneKey:
    def __init__(self) -> None:
        self.states: dict[tuple[str, Any], Any] = {}  # By name and window.
        self.timers = KeyTimers()

    def take_window(self, window: object) -> "OneKey":
        """Moves out all that belongs to one window."""
        taken = OneKey()
        taken.states = _take(self.states, window)
        taken.timers.pending = _take(self.timers.pending, window)
        return taken


def _take(by_name_and_window: dict[Any, Any], window: object) -> dict[Any, Any]:
    names = [name for name in by_name_and_window if name[1] == window]
    return {name: by_name_and_window.pop(name) for name in names}


class KeyState(userstate.UserStateContext):
    """Gives a DoFn the state and timers of the key that is `current`."""

    def __init__(self, needs_real_sets: Callable[[], bool]) -> None:
        self._needs_real_sets = cache(needs_real_sets)
        self.current = OneKey()
        self.memory = StateMemory(lambda: self.current.states.values())
        self._makers: dict[str, Callable[[], object]] = {}  # By the state's name.
        self._combine_fns: dict[str, beam.CombineFn] = {}

    def get_state(self, spec: userstate.StateSpec, key: object, window: object) -> Any:
        states = self.current.states
        state = states.get((spec.name, window))
        if state is None:
            if spec.name not in self._makers:
                self._makers[spec.name] = self._maker(spec)
            state = states[spec.name, window] = self._makers[spec.name]()
        return state

    def get_timer(
        self, spec: userstate.TimerSpec, key: Any, window: Any, timestamp: object, pane: Any
    ) -> userstate.BaseTimer:
        return TimerHandle(self.current.timers, spec, key, window, pane)

    @property
    def names(self) -> Iterable[str]:
        """Of the states that any key has used."""
        return self._makers.keys()

    def contents(self, window: object) -> tuple[int, bool]:
        """How many elements a window's bags, sets and lists hold, and if all its state is clear."""
        states: list[Any] = [self.current.states.get((name, window)) for name in self._makers]
        elements = sum(state.count() for state in states if isinstance(state, SpillingState))
        return elements, not elements and all(getattr(s, "is_clear", True) for s in states)

    def teardown(self) -> None:
        for combine_fn in self._combine_fns.values():
            combine_fn.teardown()

    def _maker(self, spec: userstate.StateSpec) -> Callable[[], object]:
        if isinstance(spec, userstate.CombiningValueStateSpec):
            combine_fn = self._combine_fns[spec.name] = copy.deepcopy(spec.combine_fn)
            combine_fn.setup()
            return partial(_Combining, combine_fn)
        if isinstance(spec, userstate.ReadModifyWriteStateSpec):
            return _Value
        if isinstance(spec, userstate.SetStateSpec):
            return partial(Set, self.memory, spec.coder, self._needs_real_sets)
        for kind, state in _COLLECTIONS:
            if isinstance(spec, kind):
                return partial(state, self.memory, spec.coder)
        raise NotImplementedError(f"State of the kind {type(spec).__name__} is not supported.")


class _Value(userstate.ReadModifyWriteRuntimeState):
    _value = None

    @property
    def is_clear(self) -> bool:
        return self._value is None

    def read(self) -> Any:
        return self._value

    def write(self, value: Any) -> None:
        self._value = value

    def clear(self) -> None:
        self._value = None


class _Combining(userstate.CombiningValueRuntimeState):
    accumulator: Any

    def __init__(self, combine_fn: beam.CombineFn) -> None:
        self._fn = combine_fn
        self._wraps_function = combine_callable(combine_fn) is not None
        self.clear()

    def read(self) -> Any:
        fn = self._fn
        if self._wraps_function:  # Its accumulator stays a list, and is then quick to copy.
            self.accumulator = fn.compact(self.accumulator)
        # On a copy: no input may be added after `compact`, or change an earlier output.
        return fn.extract_output(fn.compact(copy.deepcopy(self.accumulator)))

    def add(self, value: Any) -> None:
        self.accumulator = self._fn.add_input(self.accumulator, value)
        self.is_clear = False

    def clear(self) -> None:
        self.accumulator = self._fn.create_accumulator()
        self.is_clear = True


_COLLECTIONS = (
    (userstate.BagStateSpec, Bag),
    (userstate.OrderedListStateSpec, OrderedList),
)
