"""Taking frames off slow links as fast as they come, and keeping them until a task reads them."""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from queue import SimpleQueue

from onyx_runtime.data.spill import Extent, Scratch, SpillFile
from onyx_runtime.protocol.ids import PieceId

_MEMORY_BYTES = 8 << 20

# A frame, then None at the end of its stream, or what the stream raised.
_Kept = tuple[PieceId, bytes | Extent] | Exception | None


class Spool:
    """One attempt's frames that have arrived early. What does not fit in memory goes to disk.

    A task reads its holders in a fixed order. Without this, one link would work at a time.
    """

    def __init__(self, scratch: Scratch, memory: int = _MEMORY_BYTES) -> None:
        self._scratch, self._room = scratch, memory
        self._file: SpillFile | None = None
        self._is_closed = False
        self._lock = threading.Lock()

    def drain(
        self, stream: Generator[tuple[PieceId, bytes], None, None]
    ) -> Iterator[tuple[PieceId, bytes]]:
        """Starts to read all of `stream` in a thread. Returns its frames, then its error if any."""
        queue: SimpleQueue[_Kept] = SimpleQueue()
        threading.Thread(target=self._fill, args=[stream, queue], daemon=True).start()
        return self._empty(queue)

    def close(self) -> None:
        """Ends each stream at its next frame. Nothing may be read afterwards."""
        with self._lock:
            self._is_closed, self._file = True, None

    def _fill(
        self, stream: Generator[tuple[PieceId, bytes], None, None], queue: SimpleQueue[_Kept]
    ) -> None:
        try:
            with closing(stream):
                for piece, data in stream:
                    with self._lock:
                        if self._is_closed:
                            return
                        queue.put((piece, self._keep(data)))
        except Exception as error:
            queue.put(error)
        else:
            queue.put(None)

    def _keep(self, data: bytes) -> bytes | Extent:
        if len(data) <= self._room:
            self._room -= len(data)
            return data
        self._file = self._file or SpillFile(self._scratch)
        return self._file.append(data)

    def _empty(self, queue: SimpleQueue[_Kept]) -> Iterator[tuple[PieceId, bytes]]:
        while (found := queue.get()) is not None:
            if isinstance(found, Exception):
                raise found
            piece, kept = found
            yield piece, self._take(kept)

    def _take(self, kept: bytes | Extent) -> bytes:
        if isinstance(kept, Extent):
            assert self._file is not None
            return self._file.read(kept)
        with self._lock:
            self._room += len(kept)
        return kept
