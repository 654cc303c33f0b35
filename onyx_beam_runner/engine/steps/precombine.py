"""Combining within a task, before the shuffle, in a table that is emptied when it grows large."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from apache_beam import coders
from apache_beam.transforms.window import TimestampCombiner
from apache_beam.utils import windowed_value

from cybertron_transforms.wire.marker import pickled_size
from onyx_beam_runner.compat.intervals import last_microsecond
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.edges.contexts import INITIAL
from onyx_beam_runner.engine.edges.shrinking import SOME_SHRUNK
from onyx_beam_runner.engine.steps.base import StepPlace
from onyx_beam_runner.engine.steps.combine import CombineStep
from onyx_beam_runner.model.combiners import InlineCombiner
from onyx_beam_runner.model.components import CoderCalls
from onyx_runtime.executor.engine import Task

_ENTRY_BYTES = 150
_LARGEST_TABLE = 256 << 20
_LONGEST_SAMPLE_GAP = 512
# Python objects take several times the space of their encoding.
_DECODED_FACTOR = 4
_ABSENT = object()
_KEY_PARTS = frozenset({str, int})  # Equal pairs of these have equal encodings.
_ANYTHING = coders.FastPrimitivesCoder().get_impl()
_GENERAL_CODERS = (coders.FastPrimitivesCoder, coders.coders.DeterministicFastPrimitivesCoderV2)


class PrecombineStep(CombineStep):
    """Adds each value to its key's accumulator. A slot in the table is the encoded key, or the key
    itself where Python's equality is known to agree; outside the global window, also the window.
    """

    is_dofn = True

    def __init__(self, place: StepPlace) -> None:
        super().__init__(place)
        components, source = place.components, place.vertex.operator.input
        coder, windowing = components.coder(source), components.windowing(source)
        self.key_coder = coder.key_coder()
        self._keys = CoderCalls.of(self.key_coder)
        self._unencoded_types = _types_equal_as_encoded(coder.key_coder())
        self.is_windowed = not windowing.is_default()
        self._stamper = None
        if windowing.timestamp_combiner != TimestampCombiner.OUTPUT_AT_EOW:
            self._stamper = TimestampCombiner.get_impl(
                windowing.timestamp_combiner, windowing.windowfn
            )
        self.keeps_timestamps = self._stamper is not None
        # In a stream: the grouping's watermark. Late records are dropped here, to count each one.
        self.watermark: int | None = None
        self.open_window: object = None
        self.late, self._lateness = 0, int(windowing.allowed_lateness.micros)
        self.column_table: Any = None  # For the records that come as columns. It has a `flush`.
        self._partials: dict[Any, Any] = {}
        self._accumulators: dict[Any, Any] = {}
        self._timestamps: dict[Any, Any] = {}

    def start(self, task: Task) -> None:
        self._capacity = min(task.pool.size // 2, _LARGEST_TABLE)
        self._claim = task.pool.claim(self._give_back)
        self.room = self._claim.held = min(task.pool.least, self._capacity)
        self.until_sample = self._gap = 1
        self._unweighed = self._accumulator_bytes = 0
        self.open_window = None
        # An input may hold Cybertron's markers, which a coder would touch. An accumulator cannot.
        is_shrunk = SOME_SHRUNK in task.work.legend
        self._input_size = pickled_size if is_shrunk else _ANYTHING.estimate_size

    def write(self, code: Code, value: str, context: str) -> None:
        code.enter(self)
        slot, value = code.unpack_pair(value)
        tests = [f"type({slot}) is not {kind.__name__}" for kind in self._unencoded_types]
        parts = " and ".join(f"type({slot}[{n}]) in {code.bind(_KEY_PARTS)}" for n in (0, 1))
        tests.append(f"not (type({slot}) is tuple and len({slot}) == 2 and {parts})")
        with code.block(f"if {' and '.join(tests)}:"):
            code.line(f"{slot} = {code.bind(self._keys.encode)}({slot})")
        if not self.is_windowed:
            self._write_add(code, slot, slot, value)
            return
        window = code.variable("window")
        with code.block(f"for {window} in {context}.windows:"):
            if self.watermark is not None:
                is_open = f"{window} is {code.bind(self)}.open_window"
                with code.block(f"if not ({is_open} or {code.bind(self._admits)}({window})):"):
                    code.line("continue")
            windowed = code.assign("slot", f"{slot}, {window}")
            if self._stamper:
                code.line(f"{code.bind(self._stamp)}({windowed}, {context}.timestamp)")
            self._write_add(code, windowed, slot, value)

    def finish(self, task: Task) -> None:
        self.flush()
        self._claim.held = 0

    def take_room(self, size: int) -> None:
        self.room -= size
        if self.room < 0:
            self.make_room()

    def make_room(self) -> None:
        """Called when the table has outgrown its claim."""
        if not self._grow(-self.room):
            self.flush()

    def _grow(self, more: int) -> bool:
        held = self._claim.held
        has_grown = self._claim.grow_past(held + more, self._capacity)
        self.room += self._claim.held - held
        return has_grown

    def _give_back(self) -> None:
        asker = self.cursor.step
        if asker is not self:  # Or else a value is being added, or the table is being sent.
            self.cursor.step = self
            self.flush()
            self.cursor.step = asker
            self.room = self._claim.held = min(self._claim.pool.least, self._capacity)

    def flush(self) -> None:
        if self.column_table:
            self.column_table.flush()
        self.out.count += len(self._partials) + len(self._accumulators)
        self._emit((slot, self.fn.compact(found)) for slot, found in self._accumulators.items())
        if self.inline:
            convert = self.inline.to_accumulator
            self._emit((slot, convert(partial)) for slot, partial in self._partials.items())
        for table in (self._partials, self._accumulators, self._timestamps):
            table.clear()
        self.room, self._unweighed = self._claim.held, 0

    def sample(self, value: object) -> None:
        """Charges the table for recent inputs, as if all were kept. If it seems full, weighs it."""
        size = _weight(value, self._input_size)
        self._unweighed += size * self._gap
        self.until_sample = self._gap = min(self._capacity // 256 // size, _LONGEST_SAMPLE_GAP) or 1
        if (lacking := self._unweighed - self.room) <= 0:
            return
        # Weighing is slow, so memory that nobody wants is taken first.
        if self._claim.pool.free() > self._claim.pool.size // 4 + lacking and self._grow(lacking):
            return
        self._unweighed = sum(map(self._weigh, self._accumulators))
        if (lacking := 2 * self._unweighed - self.room) > 0 and not self._grow(lacking):
            self.flush()

    def weigh_new(self, accumulator: object) -> int:
        """The size of a new accumulator, from a sample. A histogram is large from the start."""
        if len(self._accumulators) % _LONGEST_SAMPLE_GAP == 1:
            self._accumulator_bytes = _weight(accumulator)
        return self._accumulator_bytes

    def _weigh(self, slot: object) -> int:
        """Its size as it is. Compacting it first would forbid adding to it."""
        try:
            return int(_DECODED_FACTOR * _ANYTHING.estimate_size(self._accumulators[slot]))
        except Exception:  # Only a compacted one need be encodable. Then the inputs' size counts.
            return self._capacity

    def _write_add(self, code: Code, slot: str, key: str, value: str) -> None:
        inline = self.inline
        if inline is None:
            self._write_add_input(code, slot, key, value)
        elif not inline.needs_numbers or code.type_of(value) in (int, float):
            self._write_add_inline(code, inline, slot, key, value)
        else:
            with code.block(f"if type({value}) is int or type({value}) is float:"):
                self._write_add_inline(code, inline, slot, key, value)
            with code.block("else:"):
                self._write_add_input(code, slot, key, value)

    def _write_add_inline(
        self, code: Code, inline: InlineCombiner, slot: str, key: str, value: str
    ) -> None:
        partials = code.bind(self._partials)
        partial = code.assign("partial", f"{partials}.get({slot})")
        with code.block(f"if {partial} is not None:"):
            code.line(f"{partials}[{slot}] = {inline.add.format(value=value, partial=partial)}")
        if inline.compares:
            # A NaN at the start of a partial result would hide all the values after it.
            with code.block(f"elif {value} != {value}:"):
                self._write_add_input(code, slot, key, value)
        with code.block("else:"):
            code.line(f"{partials}[{slot}] = {inline.first.format(value=value)}")
            self._write_take_room(code, key)

    def _write_add_input(self, code: Code, slot: str, key: str, value: str) -> None:
        step, table, absent = code.bind(self), code.bind(self._accumulators), code.bind(_ABSENT)
        add, create = code.bind(self.fn.add_input), code.bind(self.fn.create_accumulator)
        found = code.assign("accumulator", f"{table}.get({slot}, {absent})")
        with code.block(f"if {found} is {absent}:"):
            code.line(f"{table}[{slot}] = {found} = {add}({create}(), {value})")
            code.line(f"{step}.room -= {step}.weigh_new({found})")
            self._write_take_room(code, key)
        with code.block("else:"):
            code.line(f"{table}[{slot}] = {add}({found}, {value})")
        code.line(f"{step}.until_sample -= 1")
        with code.block(f"if not {step}.until_sample:"):
            code.line(f"{step}.sample({value})")

    def _write_take_room(self, code: Code, key: str) -> None:
        step, overhead = code.bind(self), _ENTRY_BYTES * (1 + self.is_windowed)
        of_pair = f"sum(map({code.bind(sys.getsizeof)}, {key}))"
        size = f"(0 if type({key}) is int else {of_pair} if type({key}) is tuple else len({key}))"
        code.line(f"{step}.room -= {overhead} + {size}")
        with code.block(f"if {step}.room < 0:"):
            code.line(f"{step}.make_room()")

    def has_expired(self, window: object) -> bool:
        assert self.watermark is not None
        return last_microsecond(window) + self._lateness < self.watermark

    def _admits(self, window: object) -> bool:
        if self.has_expired(window):
            self.late += 1
            return False
        self.open_window = window
        return True

    def _stamp(self, slot: object, timestamp: Any) -> None:
        """A timestamp behind the watermark counts only until there is another."""
        assert self._stamper is not None
        earlier = self._timestamps.get(slot, timestamp)
        if self.watermark is not None and min(earlier, timestamp).micros < self.watermark:
            self._timestamps[slot] = max(earlier, timestamp)
        else:
            self._timestamps[slot] = self._stamper.combine(earlier, timestamp)

    def _emit(self, entries: Iterable[tuple[Any, Any]]) -> None:
        decode = self._keys.decode
        if not self.is_windowed:
            pairs = ((decode(key) if type(key) is bytes else key, found) for key, found in entries)
            self.out.send_all(pairs, INITIAL)
            return
        for (key, window), found in entries:
            micros = (
                self._timestamps[key, window].micros if self._stamper else last_microsecond(window)
            )
            pair = decode(key) if type(key) is bytes else key, found
            self.out.send(pair, windowed_value.create(None, micros, (window,)))
            self.cursor.step = self


def _types_equal_as_encoded(coder: coders.Coder) -> tuple[type, ...]:
    if type(coder) is coders.StrUtf8Coder:
        return (str,)
    if type(coder) is coders.VarIntCoder:
        return (int,)
    return (str, int) if type(coder) in _GENERAL_CODERS else ()


def _weight(value: object, size_of: Callable[[Any], int] = _ANYTHING.estimate_size) -> int:
    """Its estimated size in memory. An input need not be encodable: only accumulators are sent."""
    try:
        return _ENTRY_BYTES + _DECODED_FACTOR * int(size_of(value))
    except Exception:
        return _ENTRY_BYTES + sys.getsizeof(value)
