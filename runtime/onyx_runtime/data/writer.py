"""Turning a task's encoded records into the frames of one block."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from onyx_ir.partitioning import Keys
from onyx_ir.plan import Channel
from onyx_ir.properties import Dataflow
from onyx_runtime.data.digest import add_to_digest
from onyx_runtime.data.frames import Records, cut_by_weight, pack
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.errors import OnyxError
from onyx_runtime.protocol.blocks import Frame, Indices, Written

_LARGEST_BUFFER = (1 << 31) - (1 << 20)  # Arrow's offsets have 32 bits.
_BUFFER_BYTES = 8 << 20
_FRAME_BYTES = 1 << 18  # Readers hold a few frames from every executor.
_PUSH_BUFFER_BYTES = 4 << 20
_BYTES_PER_PARTITION = 32 << 10
# A push starts with a small buffer, which grows as a share of all that it has taken in. That way
# the first frames leave early, and the task does not wait long for the last to arrive.
_FIRST_PUSH_BYTES = 256 << 10
_FIRST_BYTES_PER_PARTITION = 4 << 10
_PUSH_SHARE = 3
_COPIES = 2  # A flush holds the records twice.
_SHRINKING = 4  # By how much a buffer shrinks when its memory is asked back.


class BlockWriter:
    """Buffers one block's records, and partitions, digests and frames them at each flush.

    The engine appends to the lists itself, subtracts from `room`, and flushes when none is left:
    a call for each record would cost more than all the rest of writing it.
    """

    def __init__(
        self,
        channel: Channel,
        producer: int,
        memory: int,
        inline_limit: float,
        send: Callable[[list[Frame]], None],
        pool: MemoryPool | None = None,
    ) -> None:
        """It takes at most `memory` bytes, from the `pool` if it shares one."""
        self.keys: list[bytes] = []
        self.values: list[bytes] = []
        self.contexts: list[bytes] = []
        # Where a value's bytes may vary from run to run: by its row, what the value stands for.
        self.originals: dict[int, bytes] = {}
        self.replaced = 0  # The flushed values that were shorter than their originals.
        self.saved_bytes = 0
        self.decode_key: Callable[[bytes], Any] = bytes
        wanted = _PUSH_BUFFER_BYTES if channel.dataflow is Dataflow.PUSH else _BUFFER_BYTES
        wanted = max(wanted, channel.partitions * _BYTES_PER_PARTITION)
        self._largest = min(wanted, memory // _COPIES)
        self._claim = (pool or MemoryPool(memory)).claim(self._give_back)
        self._claim.held = _COPIES * self._largest
        self._channel, self._producer, self._send = channel, producer, send
        self._flushes = self._taken_in = 0
        self.room = self._capacity = self._next_capacity()
        self._inline_limit = inline_limit
        self._held: list[Frame] = []
        self._digest = self._wire_bytes = 0
        self._bytes = np.zeros(channel.partitions, np.int64)
        self._records = np.zeros(channel.partitions, np.int64)

    def flush(self) -> None:
        if not self.values:
            return
        if self._capacity - self.room > _LARGEST_BUFFER:
            raise OnyxError("An element that encodes to about 2 GB or more cannot leave its step.")
        contexts = self.contexts
        if contexts and contexts.count(contexts[0]) == len(contexts):
            contexts = contexts[:1]
        columns, partitions = (self.keys, self.values, contexts), self._partitions()
        originals = self.values
        if self.originals:
            originals = list(map(self.originals.get, range(len(originals)), originals))
        self._digest = add_to_digest(self._digest, partitions, self.keys, originals, contexts)
        if self.originals:
            self.replaced += sum(map(operator.gt, map(len, originals), map(len, self.values)))
            self.saved_bytes += sum(map(len, originals)) - sum(map(len, self.values))
        records = Records(*(pa.array(column, pa.binary()) for column in columns))
        for column in (self.keys, self.values, self.contexts, self.originals):
            column.clear()
        self._flushes += 1
        self._taken_in += self._capacity - self.room
        if self._claim.held + self._claim.pool.free() >= _COPIES * self._largest:
            self._claim.held = _COPIES * self._largest
        self.room = self._capacity = self._next_capacity()
        self._hold_or_send(self._frames(records, partitions))

    def close(self) -> Written:
        self.flush()
        inline = tuple(self._held) if self._wire_bytes <= self._inline_limit else None
        return Written(self._digest, self._bytes, self._records, self._wire_bytes, inline)

    def _give_back(self) -> None:
        """Goes on with a smaller buffer, until a flush finds the memory free again."""
        self.flush()
        self._claim.held = _COPIES * self._largest // _SHRINKING
        self.room = self._capacity = self._next_capacity()

    def _next_capacity(self) -> int:
        largest = self._claim.held // _COPIES
        if self._channel.dataflow is not Dataflow.PUSH:
            return largest
        first = max(_FIRST_PUSH_BYTES, self._channel.partitions * _FIRST_BYTES_PER_PARTITION)
        return min(first + self._taken_in // _PUSH_SHARE, largest)

    def _partitions(self) -> Indices:
        partitioner, count = self._channel.partitioner, self._channel.partitions
        if partitioner is None:
            return np.zeros(len(self.values), np.int64)
        keys = Keys(len(self.values), self._producer, self.keys, self.decode_key, self._flushes)
        chosen = np.asarray(partitioner.partition(keys, count)).astype(np.int64)
        if chosen.shape != (keys.count,) or chosen.min() < 0 or chosen.max() >= count:
            raise OnyxError(f"{partitioner} must give each record a partition below {count}.")
        return chosen

    def _frames(self, records: Records, partitions: Indices) -> list[Frame]:
        count = self._channel.partitions
        counts, sizes = np.bincount(partitions, minlength=count), records.sizes()
        totals = np.bincount(partitions, sizes, count).astype(np.int64)
        self._records += counts
        self._bytes += totals
        if counts.max() < len(partitions):
            # NumPy sorts the smallest integer types by radix.
            order = np.argsort(partitions.astype(np.min_scalar_type(count)), kind="stable")
            records, sizes = records.take(order), sizes[order]
        ends = np.cumsum(counts)
        within = cut_by_weight(sizes, _FRAME_BYTES) if totals.max() > _FRAME_BYTES else [0]
        cuts = np.union1d(ends, within)
        owners = np.searchsorted(ends, cuts[:-1], side="right").tolist()
        return list(map(Frame, owners, pack(records, cuts, self._channel.compression)))

    def _hold_or_send(self, frames: list[Frame]) -> None:
        self._wire_bytes += sum(len(frame.data) for frame in frames)
        self._held += frames
        if self._wire_bytes > self._inline_limit:
            frames, self._held = self._held, []
            self._send(frames)
