"""The steps after one port that run on columns. Which those are depends on the data."""

import logging
from pathlib import PurePath
from typing import Any

import numpy as np
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.engine.codegen.code import Port
from onyx_beam_runner.engine.columns.interpreter.calls import BatchInterpreter
from onyx_beam_runner.engine.columns.runs.delivery import Delivery
from onyx_beam_runner.engine.columns.runs.garbage import collecting, computing, keep_freed_memory
from onyx_beam_runner.engine.columns.runs.lowered import Lowered, StoppedError
from onyx_beam_runner.engine.columns.runs.shared_state import check_shared_state
from onyx_beam_runner.engine.columns.runs.sources import Source, source_of
from onyx_beam_runner.engine.columns.runs.steps import Elements
from onyx_beam_runner.engine.columns.values.batch import Reason, SourceLine, TooLargeError
from onyx_beam_runner.engine.pacing import FEWEST_ROWS
from onyx_beam_runner.engine.steps.base import LiveStep
from onyx_runtime.executor.engine import Task

_LOGGER = logging.getLogger(__name__)

_POOL_SHARE = 4
_LEAST_MEMORY, _MOST_MEMORY = 16 << 20, 256 << 20
_RETRY_GROWTH = 8


class Run:
    def __init__(self, entry: Port) -> None:
        self._entry = entry
        self._learned: dict[Any, Any] = {}
        self._delivery: Delivery | None = None
        self._has_all_lowered = False  # In the latest block, which may be an earlier task's.

    def start(self, task: Task) -> None:
        self._memory = min(max(task.pool.size // _POOL_SHARE, _LEAST_MEMORY), _MOST_MEMORY)
        keep_freed_memory(self._memory)
        self._claim = task.pool.claim(self._give_back)
        self._stopped: set[object] = set()
        self._most_rows = 1 << 30
        self._blocks, self._retry_at = 0, 1

    def send(self, block: Any, context: WindowedValue) -> tuple[int, bool]:
        if len(context.windows) != 1 or self._entry.gate or not (source := source_of(block)):
            return 0, False
        self._blocks += 1
        if self._blocks >= self._retry_at and not self._has_all_lowered:
            # A few rows show cheaply which steps stop, and which fields are read.
            self._stopped.clear()
            self._retry_at = self._blocks * _RETRY_GROWTH
            with collecting():
                lowers = bool(self._lower(source, 0, min(source.size, FEWEST_ROWS), context))
            if not lowers:
                self._retry_at = 0
                return 0, False
        done, goes_on = 0, True
        while goes_on and done < source.size:
            with collecting():
                sent, goes_on = self._send_batch(source, done, context)
            done += sent
        self._has_all_lowered = goes_on and not self._stopped
        return done, goes_on

    def lowers_fully(self, block: Any, context: WindowedValue) -> bool:
        self._stopped.clear()
        with collecting():  # No variable here may hold the batch, or it would outlive this.
            return self._takes_every_dofn(source_of(block), context)

    def _takes_every_dofn(self, source: Source | None, context: WindowedValue) -> bool:
        lowered = self._lower(source, 0, source.size, context) if source else None
        return lowered is not None and lowered.has_taken_every_dofn(self._entry)

    def _send_batch(self, source: Source, start: int, context: WindowedValue) -> tuple[int, bool]:
        if not (lowered := self._lower(source, start, source.size, context)):
            self._retry_at = 0
            return 0, False
        sent = self._deliver(lowered, source, start, context)
        return sent, sent == len(lowered.context.odd)

    def _give_back(self) -> None:
        """A batch cannot spill. The others make room for it instead."""

    def interrupt(self) -> None:
        if delivery := self._delivery:
            delivery.interrupt()

    def _lower(
        self, source: Source, start: int, stop: int, context: WindowedValue
    ) -> Lowered | None:
        """Computes rows from `start` on, with no effects. None if no step takes them."""
        entry = self._entry
        while entry.owner not in self._stopped:
            batch = BatchInterpreter(
                min(stop - start, self._most_rows), self._memory, self._learned
            )
            lowered, rows = Lowered(batch, self._stopped.__contains__), batch.root.all()
            try:
                with np.errstate(all="ignore"), computing(batch):
                    value = source.value(batch, rows, start)
                    lowered.reach(entry, Elements(rows, value, source.stamps(rows, start, context)))
                check_shared_state(lowered)
            except TooLargeError:
                self._most_rows = len(rows) // 4
                if self._most_rows < FEWEST_ROWS // 4:
                    self._most_rows = 1 << 30
                    self._stop(
                        batch.step, Reason(batch.place, "it makes much data from each record")
                    )
            except StoppedError as stop_of:
                _LOGGER.debug(
                    "A step does not lower: %s", stop_of.reason, exc_info=stop_of.__cause__
                )
                self._stop(stop_of.consumer, stop_of.reason)
            else:
                return lowered if lowered.is_of_use else None
        return None

    def _stop(self, consumer: object, reason: Reason) -> None:
        # Stopping the entry's own step ends the search.
        is_again = consumer is None or consumer in self._stopped
        self._stopped.add(self._entry.owner if is_again else consumer)
        if isinstance(consumer, LiveStep):
            consumer.column_use.stopped_by = _in_words(reason)

    def _deliver(self, lowered: Lowered, source: Source, start: int, context: WindowedValue) -> int:
        self._claim.held = min(
            self._memory - lowered.context.memory_left, self._claim.pool.size // _POOL_SHARE
        )
        self._delivery = Delivery(self._entry, lowered)
        try:
            sent = self._delivery.send(lambda numbers: source.records(numbers + start, context))
        finally:
            self._delivery = None
        is_kept = ~lowered.context.odd
        is_kept[sent:] = False
        with np.errstate(all="ignore"):
            for take_effect in lowered.context.effects:
                take_effect(is_kept)
        is_all = is_kept.all()
        for step, origins in lowered.taken.items():
            step.column_use.records += len(origins) if is_all else int(is_kept.take(origins).sum())
        for step, reasons in lowered.reasons.items():
            step.column_use.set_aside.update({_in_words(why): n for why, n in reasons.items()})
        return sent


def _in_words(reason: Reason) -> str:
    place: SourceLine = reason.place
    return f"{PurePath(place.file).name}:{place.line}: {reason.text}" if place.file else reason.text
