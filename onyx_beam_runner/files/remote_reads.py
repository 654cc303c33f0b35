"""Reading one part of a remote file without downloading its neighbours.

Beam's readers fetch 16 MiB wherever they are asked for a byte, and GCS's finds the end of a line a
byte at a time.
"""

import io
from typing import Any

from apache_beam.io.filesystem import CompressedFile

from onyx_beam_runner.compat.object_stores import without_read_ahead

_LARGEST_FETCH = 16 << 20
_MARGIN = 8 << 10  # A reader looks this far around its part, to find where records begin and end.


def for_part(file: Any, start: int, stop: float) -> Any:
    """The same open file, but one that reads ahead only as far as `stop`."""
    if isinstance(file, CompressedFile) or not isinstance(file, io.IOBase) or not file.seekable():
        return file
    return io.BufferedReader(_Part(file, start - _MARGIN, stop + _MARGIN), _MARGIN)


class _Part(io.RawIOBase):
    mode = "rb"

    def __init__(self, file: Any, start: int, stop: float) -> None:
        self._file, self._exact = file, without_read_ahead(file)
        self._start, self._stop = start, stop
        self._position = self._fetched_at = self._strayed = 0
        self._fetched = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._position - self._fetched_at < len(self._fetched):
            self._fetch(len(buffer))
        offset = self._position - self._fetched_at
        data = self._fetched[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, wanted: int) -> None:
        follows_on = self._position == self._fetched_at + len(self._fetched)
        if self._start <= self._position < self._stop:
            ahead, self._strayed = self._stop - self._position, 0
        else:
            # Outside the part, read further ahead the longer a header or last record proves to be.
            ahead = self._strayed = self._strayed * 2 + _MARGIN if follows_on else _MARGIN
        self._exact.seek(self._position)
        self._fetched = memoryview(self._exact.read(max(wanted, int(min(ahead, _LARGEST_FETCH)))))
        self._fetched_at = self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += self._exact.seek(0, io.SEEK_END)
        self._position = max(offset + (self._position if whence == io.SEEK_CUR else 0), 0)
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()
