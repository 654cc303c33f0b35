"""State. A key's elements arrive together, so it is held only until the key's last timer."""

import copy
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from typing import Any

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.compat.dofns import combine_callable
from onyx_beam_runner.engine.keyed.timers import KeyTimers, TimerHandle

_TIME = itemgetter(0)


class OneKey:
    def __init__(self) -> None:
        self.states: dict[tuple[str, Any], Any] = {}  # By name and window.
        self.timers = KeyTimers()


class KeyState(userstate.UserStateContext):
    """Gives a DoFn the state and timers of the key that is `current`."""

    def __init__(self) -> None:
        self.current = OneKey()
        self._names: set[str] = set()
        self._combine_fns: dict[str, beam.CombineFn] = {}

    def get_state(self, spec: userstate.StateSpec, key: object, window: object) -> Any:
        states = self.current.states
        state = states.get((spec.name, window))
        if state is None:
            state = states[spec.name, window] = self._new_state(spec)
            self._names.add(spec.name)
        return state

    def get_timer(
        self, spec: userstate.TimerSpec, key: Any, window: Any, timestamp: object, pane: Any
    ) -> userstate.BaseTimer:
        return TimerHandle(self.current.timers, spec, key, window, pane)

    def contents(self, window: object) -> tuple[int, bool]:
        """How many elements a window's bags, sets and lists hold, and if all its state is clear."""
        states: list[Any] = [self.current.states.get((name, window)) for name in self._names]
        elements = sum(len(getattr(state, "items", ())) for state in states)
        return elements, not elements and all(getattr(s, "is_clear", True) for s in states)

    def teardown(self) -> None:
        for combine_fn in self._combine_fns.values():
            combine_fn.teardown()

    def _new_state(self, spec: userstate.StateSpec) -> object:
        if isinstance(spec, userstate.CombiningValueStateSpec):
            if spec.name not in self._combine_fns:
                self._combine_fns[spec.name] = copy.deepcopy(spec.combine_fn)
                self._combine_fns[spec.name].setup()
            return _Combining(self._combine_fns[spec.name])
        for kind, state in _STATES:
            if isinstance(spec, kind):
                return state()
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


class _Snapshot:
    """A bag as it was when read, without a copy: bags only grow, or are replaced."""

    def __init__(self, items: list[Any]) -> None:
        self._items, self._size = items, len(items)

    def __iter__(self) -> Iterator[Any]:
        return islice(self._items, self._size)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _Bag(userstate.BagRuntimeState):
    def __init__(self) -> None:
        self.items: list[Any] = []

    def read(self) -> Iterable[Any]:
        return _Snapshot(self.items)

    def add(self, value: Any) -> None:
        self.items.append(value)

    def clear(self) -> None:
        self.items = []


class _Set(userstate.SetRuntimeState):
    def __init__(self) -> None:
        self.items: set[Any] = set()

    def read(self) -> set[Any]:
        return set(self.items)

    def add(self, value: Any) -> None:
        self.items.add(value)

    def clear(self) -> None:
        self.items = set()


class _Combining(userstate.CombiningValueRuntimeState):
    _accumulator: Any

    def __init__(self, combine_fn: beam.CombineFn) -> None:
        self._fn = combine_fn
        self._wraps_function = combine_callable(combine_fn) is not None
        self.clear()

    def read(self) -> Any:
        fn = self._fn
        if self._wraps_function:  # Its accumulator stays a list, and is then quick to copy.
            self._accumulator = fn.compact(self._accumulator)
        # On a copy: no input may be added after `compact`, or change an earlier output.
        return fn.extract_output(fn.compact(copy.deepcopy(self._accumulator)))

    def add(self, value: Any) -> None:
        self._accumulator = self._fn.add_input(self._accumulator, value)
        self.is_clear = False

    def clear(self) -> None:
        self._accumulator = self._fn.create_accumulator()
        self.is_clear = True


class _OrderedList(userstate.OrderedListRuntimeState):
    def __init__(self) -> None:
        self.items: list[tuple[Timestamp, Any]] = []

    def read(self) -> Iterator[tuple[Timestamp, Any]]:
        return iter(self.items[:])

    def read_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> Iterator[Any]:
        return iter(self.items[self._range(min_time_stamp, limit_time_stamp)])

    def add(self, value: tuple[Timestamp, Any]) -> None:
        timestamp, item = value
        insort(self.items, (timestamp, item), key=_TIME)

    def clear(self) -> None:
        self.items = []

    def clear_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> None:
        del self.items[self._range(min_time_stamp, limit_time_stamp)]

    def _range(self, start: Timestamp, end: Timestamp) -> slice:
        return slice(*(bisect_left(self.items, time, key=_TIME) for time in (start, end)))


_STATES = (
    (userstate.ReadModifyWriteStateSpec, _Value),
    (userstate.BagStateSpec, _Bag),
    (userstate.SetStateSpec, _Set),
    (userstate.OrderedListStateSpec, _OrderedList),
)
