"""Moving frames between executors: both ends of the `fetch`, `relay` and `put` calls."""

import pickle
import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, TypeVar

from onyx_runtime.errors import DamagedBlockError, Failure, OnyxError, UnreachableError
from onyx_runtime.executor.block_manager import BlockManager
from onyx_runtime.protocol.blocks import Frame, Manifest
from onyx_runtime.protocol.ids import Address, ExecutorId, PieceId
from onyx_runtime.transport.base import MessageEnvironment

T = TypeVar("T")

_BATCH_BYTES = 1 << 20
_BATCHES_AHEAD = 4
_READ_AHEAD_BYTES = 8 << 20

# A piece, the partitions wanted of it, and its receipt.
Wanted = tuple[PieceId, Sequence[int], bytes]


class InputLostError(OnyxError):
    def __init__(self, cause: str, pieces: Sequence[PieceId], holder: ExecutorId | None) -> None:
        super().__init__(cause, pieces, holder)
        self.cause, self.pieces, self.holder = cause, tuple(pieces), holder


class Peers:
    """Reads and writes pieces by executor id, this executor's own included."""

    def __init__(self, me: ExecutorId, blocks: BlockManager, network: MessageEnvironment) -> None:
        self.me, self.blocks = me, blocks
        self.addresses: dict[ExecutorId, Address] = {}
        self._network = network
        self._counts: Counter[ExecutorId] = Counter()
        self._counting = threading.Lock()

    def fetch(
        self, holder: ExecutorId | None, wanted: Sequence[Wanted], fetches: int = 1
    ) -> Generator[tuple[PieceId, bytes], None, None]:
        """Yields frames from `holder`, or a shared store if None. `fetches` share a read-ahead."""
        if holder is None or holder == self.me:
            yield from self._read(wanted, holder)
            return
        try:
            for piece, data in self._pull(holder, "fetch", wanted, fetches):
                self._count(holder, len(data))
                yield piece, data
        except UnreachableError as error:
            raise InputLostError(str(error), [piece for piece, _, _ in wanted], holder) from None

    def relayed(self, relay: ExecutorId, manifest: Manifest) -> Iterator[bytes]:
        """Yields a broadcast from a neighbour's copy. That may never have heard of its holders."""
        homes = {home: self.addresses[home] for block in manifest.blocks for home in block.homes}
        return self._pull(relay, "relay", (manifest, homes), fetches=1)

    def take_counts(self) -> dict[ExecutorId, int]:
        """The bytes fetched from each peer, or put there, since the last call."""
        with self._counting:
            counts, self._counts = dict(self._counts), Counter()
        return counts

    def _count(self, peer: ExecutorId, size: int) -> None:
        with self._counting:
            self._counts[peer] += size

    def _pull(
        self, holder: ExecutorId, handler: str, wanted: object, fetches: int
    ) -> Iterator[Any]:
        # Ask for each batch with a request of its own, or gRPC buffers tens of megabytes a call.
        size = min(max(_READ_AHEAD_BYTES // _BATCHES_AHEAD // fetches, 1 << 16), _BATCH_BYTES)
        more: SimpleQueue[bytes | None] = SimpleQueue()
        requests = chain(
            [pickle.dumps((wanted, size))], [b""] * _BATCHES_AHEAD, iter(more.get, None)
        )
        try:
            for batch in self._call(holder, handler, requests):
                if not batch:
                    return
                more.put(b"")
                yield from batch
            raise UnreachableError(f"Executor {holder} stopped sending.")
        finally:
            more.put(None)

    def put(self, target: ExecutorId, piece: PieceId, frames: Sequence[Frame], last: bool) -> bytes:
        """Stores frames on `target`. The `last` call seals the piece and returns its receipt."""
        if target != self.me:
            [receipt] = self._call(target, "put", [pickle.dumps((piece, frames, last))])
            self._count(target, sum(len(frame.data) for frame in frames))
            return bytes(receipt)
        self.blocks.append(piece, frames)
        return self.blocks.seal(piece) if last else b""

    def answer_fetch(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        return _in_batches(
            requests, lambda wanted: ((item, len(item[1])) for item in self._read(wanted, self.me))
        )

    def answer_relay(
        self, requests: Iterator[bytes], read: Callable[[Manifest], Iterator[bytes]]
    ) -> Iterator[bytes]:
        def frames(wanted: Any) -> Iterator[tuple[bytes, int]]:
            self.addresses.update(wanted[1])
            yield from ((frame, len(frame)) for frame in read(wanted[0]))

        return _in_batches(requests, frames)

    def answer_put(self, requests: Iterator[bytes]) -> Iterator[bytes]:
        return _replies(self.put(self.me, *pickle.loads(request)) for request in requests)

    def _read(
        self, wanted: Iterable[Wanted], holder: ExecutorId | None
    ) -> Iterator[tuple[PieceId, bytes]]:
        """Yields frames until one is damaged, then checks the rest so all are rebuilt at once."""
        damaged: dict[PieceId, str] = {}
        for piece, partitions, receipt in wanted:
            try:
                for frame in self.blocks.read(piece, partitions, receipt):
                    if not damaged:
                        yield piece, frame.data
            except DamagedBlockError as error:
                damaged[piece] = str(error)
        if damaged:
            raise InputLostError(next(iter(damaged.values())), list(damaged), holder)

    def _call(self, executor: ExecutorId, handler: str, requests: Iterable[bytes]) -> Iterator[Any]:
        for reply in self._network.call(self.addresses[executor], handler, requests):
            if isinstance(found := pickle.loads(reply), OnyxError):
                raise found
            yield found


def batched(sized: Iterable[tuple[T, int]], limit: int = _BATCH_BYTES) -> Iterator[list[T]]:
    """Groups items into lists of about `limit` bytes, since few large messages travel faster."""
    batch: list[T] = []
    total = 0
    for item, size in sized:
        batch.append(item)
        total += size
        if total >= limit:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _in_batches(
    requests: Iterator[bytes], read: Callable[[Any], Iterable[tuple[Any, int]]]
) -> Iterator[bytes]:
    """Answers each request after the first with one batch. An empty batch marks the end."""
    for wanted, size in map(pickle.loads, islice(requests, 1)):
        batches = batched(read(wanted), size)
        yield from _replies(next(batches, []) for _ in requests)


def _replies(results: Iterable[object]) -> Iterator[bytes]:
    try:
        yield from map(pickle.dumps, results)
    except OnyxError as error:
        yield pickle.dumps(error)
    except Exception as error:  # A fault in a store, which the caller must not take for a loss.
        yield pickle.dumps(OnyxError(f"A data store failed. {Failure.of(error).traceback}"))
