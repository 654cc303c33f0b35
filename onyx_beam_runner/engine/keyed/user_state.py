"""State and timers. A key's elements arrive together, so only one key's are ever held."""

import copy
import heapq
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from itertools import count, islice
from operator import itemgetter
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

_TIME = itemgetter(0)


class DueTimer(NamedTuple):
    timestamp: Timestamp
    order: int
    spec: userstate.TimerSpec
    key: Any
    window: Any
    pane: Any
    tag: str


class KeyState(userstate.UserStateContext):
    def __init__(self) -> None:
        self._states: dict[tuple[str, Any], Any] = {}
        self._combine_fns: dict[str, beam.CombineFn] = {}
        self._timers: dict[tuple[str, Any, str], DueTimer] = {}
        self._order = count()
        self._firing: list[DueTimer] | None = None

    def get_state(self, spec: userstate.StateSpec, key: object, window: object) -> Any:
        state = self._states.get((spec.name, window))
        if state is None:
            state = self._states[spec.name, window] = self._new_state(spec)
        return state

    def get_timer(
        self, spec: userstate.TimerSpec, key: Any, window: Any, timestamp: object, pane: Any
    ) -> userstate.BaseTimer:
        return _Timer(self, spec, key, window, pane)

    def set_timer(self, timer: "_Timer", timestamp: Timestamp, tag: str) -> None:
        due = DueTimer(
            timestamp, next(self._order), timer.spec, timer.key, timer.window, timer.pane, tag
        )
        self._timers[timer.spec.name, timer.window, tag] = due
        if self._firing is not None:
            heapq.heappush(self._firing, due)

    def clear_timer(self, timer: "_Timer", tag: str) -> None:
        self._timers.pop((timer.spec.name, timer.window, tag), None)

    def end_key(self) -> Iterator[DueTimer]:
        """The timers in timestamp order, with those that firing them sets. Then forgets the key."""
        self._firing = sorted(self._timers.values())
        while self._firing:
            due = heapq.heappop(self._firing)
            name = due.spec.name, due.window, due.tag
            if self._timers.get(name) is due:
                del self._timers[name]
                yield due
        self._firing = None
        self._states.clear()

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


class _Timer(userstate.BaseTimer):
    def __init__(self, owner: KeyState, spec: Any, key: Any, window: Any, pane: Any) -> None:
        self._owner = owner
        self.spec, self.key, self.window, self.pane = spec, key, window, pane

    def set(self, timestamp: Any, dynamic_timer_tag: str = "") -> None:
        self._owner.set_timer(self, Timestamp.of(timestamp), dynamic_timer_tag)

    def clear(self, dynamic_timer_tag: str = "") -> None:
        self._owner.clear_timer(self, dynamic_timer_tag)


class _Value(userstate.ReadModifyWriteRuntimeState):
    _value = None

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
        self._items: list[Any] = []

    def read(self) -> Iterable[Any]:
        return _Snapshot(self._items)

    def add(self, value: Any) -> None:
        self._items.append(value)

    def clear(self) -> None:
        self._items = []


class _Set(userstate.SetRuntimeState):
    def __init__(self) -> None:
        self._items: set[Any] = set()

    def read(self) -> set[Any]:
        return set(self._items)

    def add(self, value: Any) -> None:
        self._items.add(value)

    def clear(self) -> None:
        self._items = set()


class _Combining(userstate.CombiningValueRuntimeState):
    _accumulator: Any

    def __init__(self, combine_fn: beam.CombineFn) -> None:
        self._fn = combine_fn
        self.clear()

    def read(self) -> Any:
        self._accumulator = self._fn.compact(self._accumulator)
        # The output may be the accumulator itself, which later additions would change.
        return self._fn.extract_output(copy.deepcopy(self._accumulator))

    def add(self, value: Any) -> None:
        self._accumulator = self._fn.add_input(self._accumulator, value)

    def clear(self) -> None:
        self._accumulator = self._fn.create_accumulator()


class _OrderedList(userstate.OrderedListRuntimeState):
    def __init__(self) -> None:
        self._items: list[tuple[Timestamp, Any]] = []

    def read(self) -> Iterator[tuple[Timestamp, Any]]:
        return iter(self._items[:])

    def read_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> Iterator[Any]:
        return iter(self._items[self._range(min_time_stamp, limit_time_stamp)])

    def add(self, value: tuple[Timestamp, Any]) -> None:
        timestamp, item = value
        insort(self._items, (timestamp, item), key=_TIME)

    def clear(self) -> None:
        self._items = []

    def clear_range(self, min_time_stamp: Timestamp, limit_time_stamp: Timestamp) -> None:
        del self._items[self._range(min_time_stamp, limit_time_stamp)]

    def _range(self, start: Timestamp, end: Timestamp) -> slice:
        return slice(*(bisect_left(self._items, time, key=_TIME) for time in (start, end)))


_STATES = (
    (userstate.ReadModifyWriteStateSpec, _Value),
    (userstate.BagStateSpec, _Bag),
    (userstate.SetStateSpec, _Set),
    (userstate.OrderedListStateSpec, _OrderedList),
)
