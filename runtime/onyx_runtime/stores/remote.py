"""The store whose blocks outlive every executor: one file for each, in a shared folder or bucket.

A file holds its frames in partition order, then an index with the digest of each. The receipt
holds the index's digest and never passes through the folder, so whoever can write there can
make a block unreadable, but cannot have anything of theirs decoded.
"""

import os
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from onyx_ir.properties import Store
from onyx_runtime.data.spill import Extent, Scratch, SpillFile
from onyx_runtime.errors import DamagedBlockError, OnyxError
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.secret_patterns import shown
from onyx_runtime.stores.base import DataStore, StoreContext
from onyx_runtime.stores.remote_folder import MARKER, explaining, is_url, open_folder

T = TypeVar("T")

_RECEIPT = struct.Struct("<QQ32s")  # The index's offset, size and digest.
_ENTRY = np.dtype([("partition", "<u4"), ("offset", "<u8"), ("size", "<u8"), ("digest", "V32")])
_REQUEST_BYTES = 4 << 20
_SECONDS_BEFORE_EACH_RETRY = (0.1, 0.5, 2.0, 8.0)


@dataclass
class _Draft:
    """A piece's frames on the local disk, where they wait to be uploaded in partition order."""

    file: SpillFile
    partitions: dict[int, list[Extent]] = field(default_factory=lambda: defaultdict(list))


class RemoteFileStore(DataStore):
    name = Store.REMOTE
    shared = True

    def __init__(self, context: StoreContext) -> None:
        super().__init__(context)
        assert context.remote_dir is not None
        self._location = context.remote_dir
        self._scratch = Scratch(context.scratch.folder)  # A draft does not count as a spill.
        self._drafts: dict[PieceId, _Draft] = {}
        self._written: dict[int, list[str]] = defaultdict(list)
        self._deleter = ThreadPoolExecutor(1)
        if is_url(self._location):
            # Turn off streamed checksums, which many S3 servers refuse. We have our own.
            os.environ.setdefault("AWS_REQUEST_CHECKSUM_CALCULATION", "when_required")
        with explaining("open", self._location):
            self._files, self._folder = open_folder(self._location)
            marker = _retried(partial(self._files.get_file_info, f"{self._folder}/{MARKER}"))
        if not marker.is_file:
            raise OnyxError(
                f"--onyx_remote_dir: an executor cannot see {shown(self._location)}, which the "
                "driver made. Give a folder that all nodes share, or an s3:// URL."
            )

    def append(self, piece: PieceId, frames: Sequence[Frame]) -> None:
        for partition, data in frames:
            if piece not in self._drafts:
                self._drafts[piece] = _Draft(SpillFile(self._scratch))
            draft = self._drafts[piece]
            draft.partitions[partition].append(draft.file.append(data))

    def seal(self, piece: PieceId) -> bytes:
        if (draft := self._drafts.pop(piece, None)) is None:
            return b""
        self._written[piece.channel].append(self._path(piece))
        with explaining("write to", self._location):
            return _retried(partial(self._upload, draft, self._path(piece)))

    def read(self, piece: PieceId, partitions: Sequence[int], receipt: bytes) -> Iterator[Frame]:
        if not receipt:
            return
        index_offset, index_size, index_digest = _RECEIPT.unpack(receipt)
        with _retried(partial(self._files.open_input_file, self._path(piece))) as file:
            data = _checked(_read(file, index_offset, index_size), index_digest)
            for run in _runs(np.frombuffer(data, _ENTRY), partitions):
                start, end = run[0][1], run[-1][1] + run[-1][2]
                data = _read(file, start, end - start)
                for partition, offset, size, digest in run:
                    frame = data[offset - start : offset - start + size]
                    yield Frame(partition, _checked(frame, digest))

    def drop(self, channel: int) -> None:
        """Deletes this executor's files of a channel. A lost one's go with the job's folder."""
        for piece in [piece for piece in list(self._drafts) if piece.channel == channel]:
            self._drafts.pop(piece, None)
        for path in self._written.pop(channel, ()):
            self._deleter.submit(self._files.delete_file, path)

    def _path(self, piece: PieceId) -> str:
        return f"{self._folder}/{'-'.join(map(str, piece))}"

    def _upload(self, draft: _Draft, path: str) -> bytes:
        entries, offset = [], 0
        with self._files.open_output_stream(path, buffer_size=1 << 20) as file:
            for partition, extents in sorted(draft.partitions.items()):
                for data in map(draft.file.read, extents):
                    entries.append((partition, offset, len(data), sha256(data).digest()))
                    offset += file.write(data)
            index = np.array(entries, _ENTRY).tobytes()
            file.write(index)
        return _RECEIPT.pack(offset, len(index), sha256(index).digest())


def _runs(
    index: NDArray[np.void], partitions: Sequence[int]
) -> Iterator[list[tuple[int, int, int, bytes]]]:
    """The wanted entries, in lists of neighbours that one request can fetch."""
    run: list[tuple[int, int, int, bytes]] = []
    firsts = np.searchsorted(index["partition"], partitions, "left")
    ends = np.searchsorted(index["partition"], partitions, "right")
    for first, end in zip(firsts.tolist(), ends.tolist(), strict=True):
        for entry in index[first:end].tolist():
            offset = entry[1]
            if run and (offset != run[-1][1] + run[-1][2] or offset - run[0][1] > _REQUEST_BYTES):
                yield run
                run = []
            run.append(entry)
    if run:
        yield run


def _read(file: Any, offset: int, size: int) -> bytes:
    if offset + size > file.size():
        raise DamagedBlockError("a remote block is cut short")
    return bytes(_retried(partial(file.read_at, size, offset)))


def _checked(data: bytes, digest: bytes) -> bytes:
    if sha256(data).digest() != digest:
        raise DamagedBlockError("a remote block does not match its digest")
    return data


def _retried(request: Callable[[], T]) -> T:
    """Makes a request, and retries while the server is away. An error with an errno is final."""
    for seconds in _SECONDS_BEFORE_EACH_RETRY:
        try:
            return request()
        except OSError as error:
            if error.errno:
                raise
        time.sleep(seconds)
    return request()
