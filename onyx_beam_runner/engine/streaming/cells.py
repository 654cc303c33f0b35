"""A stateful DoFn's state and timers for one key, as they are stored."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PaneInfo

from onyx_beam_runner.engine.edges.wire import Wire
from onyx_beam_runner.engine.keyed.bag_state import Bag
from onyx_beam_runner.engine.keyed.saved_values import Pages
from onyx_beam_runner.engine.keyed.state_memory import SpillingState, StateMemory
from onyx_beam_runner.engine.keyed.user_state import KeyState, OneKey
from onyx_beam_runner.engine.streaming.stored_values import StoredChunk, StoredValues
from onyx_beam_runner.engine.streaming.tables import Chunks
from onyx_beam_runner.model.components import CoderCalls
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.sizes import size_of
from onyx_runtime.data.spill import Scratch

_LONGEST_SAMPLE_GAP = 61
_SAMPLED_BYTES = 64 << 10


class GrowthMeter(StateMemory):
    """Only estimates what is added. A lane's table decides when state leaves memory."""

    added_bytes = 0

    def start(self, pool: MemoryPool, scratch: Scratch) -> None:
        self._scratch = scratch

    def sample(self, value: object) -> None:
        size = size_of(value) + 1
        self.added_bytes += size * self._gap
        self.until_sample = self._gap = min(_SAMPLED_BYTES // size | 1, _LONGEST_SAMPLE_GAP)


class _BagChunk(Pages):
    """Stands among a bag's spills, as one page."""

    def __init__(self, cells: "Cells", name: str, values: StoredValues, chunk: StoredChunk) -> None:
        super().__init__(cells.coders[name], cells.state.memory.cache)
        self._were_read, self._values = cells.were_read, values
        self.chunk, self.count = chunk, chunk.size

    def __iter__(self) -> Iterator[Any]:
        self._were_read.add(self)
        yield from self.values(0)

    def read(self, number: int) -> list[bytes]:
        return self._values.read(self.chunk)

    def write(self, number: int, encoded: list[bytes]) -> None:
        self.chunk = self._values.new_chunk(encoded)


class Cells:
    def __init__(self, dofn: Any, state: KeyState, wire: Wire) -> None:
        states, timers = userstate.get_dofn_specs(dofn)
        self._specs = {spec.name: spec for spec in states}
        self.coders = {spec.name: CoderCalls.of(spec.coder) for spec in states}
        self._timers = {spec.name: spec for spec in timers}
        self.state, self._wire = state, wire
        self.were_read: WeakSet[_BagChunk] = WeakSet()

    def store_changes(self) -> None:
        """Saves what the DoFn has changed in the stored values that it has read for this key."""
        for chunk in list(self.were_read):
            chunk.store_changes()
        self.were_read.clear()

    def dump(self, key: OneKey, chunks: Chunks) -> Any:
        window_of, states = self._wire.window_coder.encode, []
        for (name, window), cell in key.states.items():
            try:
                states.append((name, window_of(window), self._dumped(cell, name, chunks)))
            except Exception as error:
                error.add_note(f"The state {name!r} holds a value that its coder cannot encode.")
                raise
        timers = [
            (due.spec.name, window_of(due.window), due.tag, due.micros, _pane_fields(due.pane))
            for due in sorted(key.timers.pending.values())
        ]
        return [states, timers]

    def load(self, encoded_key: bytes, saved: Any, chunks: Chunks) -> OneKey:
        state, window_of = self.state, self._wire.window_coder.decode
        key = state.current = OneKey()
        states, timers = saved or ((), ())
        for name, window, data in states:
            self._fill(
                state.get_state(self._specs[name], None, window_of(window)), name, data, chunks
            )
        for name, window, tag, micros, pane in timers:
            own_key, pane = self._wire.keys.decode(encoded_key), pane and PaneInfo(*pane)
            timer = state.get_timer(self._timers[name], own_key, window_of(window), None, pane)
            timer.set(Timestamp(micros=micros), tag)
        return key

    def _dumped(self, cell: Any, name: str, chunks: Chunks) -> Any:
        coder = self.coders[name]
        if isinstance(cell, Bag):
            values = StoredValues(chunks)
            values.earlier = [spill.chunk for spill in cell.spills]
            values.latest = [coder.encode(item) for item in cell.items]
            saved = values.dump()
            if not values.latest:
                cell.items = []
                cell.spills = tuple(
                    _BagChunk(self, name, values, chunk) for chunk in values.earlier
                )
            return saved
        if isinstance(cell, userstate.OrderedListRuntimeState):
            return [(Timestamp.of(time).micros, coder.encode(item)) for time, item in cell.read()]
        if isinstance(cell, SpillingState):
            return [coder.encode(item) for item in cell.items]
        is_combining = isinstance(cell, userstate.CombiningValueRuntimeState)
        return coder.encode(cell.accumulator if is_combining else cell.read())

    def _fill(self, cell: Any, name: str, data: Any, chunks: Chunks) -> None:
        coder = self.coders[name]
        if isinstance(cell, Bag):
            values = StoredValues(chunks, data)
            cell.spills = tuple(_BagChunk(self, name, values, chunk) for chunk in values.earlier)
            cell.items = [coder.decode(value) for value in values.latest]
        elif isinstance(cell, userstate.OrderedListRuntimeState):
            cell.items = [(Timestamp(micros=time), coder.decode(item)) for time, item in data]
        elif isinstance(cell, SpillingState):
            cell.items = {coder.decode(item) for item in data}
        elif isinstance(cell, userstate.CombiningValueRuntimeState):
            cell.accumulator, cell.is_clear = coder.decode(data), False
        else:
            cell.write(coder.decode(data))


def is_clear(cell: Any) -> bool:
    if isinstance(cell, SpillingState):
        return not (cell.items or getattr(cell, "spills", ()))
    return bool(cell.is_clear)


def _pane_fields(pane: PaneInfo | None) -> Any:
    return pane and (
        pane.is_first,
        pane.is_last,
        pane.timing,
        pane.index,
        pane.nonspeculative_index,
    )
