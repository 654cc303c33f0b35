import os
import random
from itertools import pairwise

import pytest

from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import StorageFullError
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.stores.base import StoreContext
from onyx_runtime.stores.local import LocalFileStore, MemoryStore, MergedFile, SpillingStore


@pytest.mark.parametrize(
    ("kind", "memory", "files"),
    [
        (MemoryStore, 10**6, 0),
        (SpillingStore, 10**6, 0),
        (SpillingStore, 9000, 2),
        (LocalFileStore, 10**6, 2),
    ],
)
def test_frames_come_back_by_partition_until_their_channel_is_dropped(
    kind, memory, files, tmp_path
):
    rng = random.Random(0)
    store = kind(StoreContext(Scratch(tmp_path), memory, None))
    held = {PieceId(channel, task, 0): [] for channel in range(2) for task in range(3)}
    for piece in rng.choices(list(held), k=300):
        frame = Frame(rng.randrange(5), rng.randbytes(rng.randrange(1, 900)))
        store.append(piece, [frame])
        held[piece].append(frame)
    assert len(os.listdir(tmp_path)) == files
    store.drop(0)
    assert len(os.listdir(tmp_path)) == files // 2
    for piece, frames in held.items():
        expected = [frame for n in (1, 4) for frame in frames if frame.partition == n]
        assert list(store.read(piece, [1, 4], b"")) == (expected if piece.channel else [])


def test_dropping_a_channel_makes_room(tmp_path):
    store, frames = MemoryStore(StoreContext(Scratch(tmp_path), 1500, None)), [Frame(0, bytes(999))]
    store.append(PieceId(0, 0, 0), frames)
    with pytest.raises(StorageFullError):
        store.append(PieceId(1, 0, 0), frames)
    store.drop(0)
    store.append(PieceId(1, 0, 1), frames)
    assert list(store.read(PieceId(1, 0, 1), [0], b"")) == frames


def test_a_partition_of_interleaved_frames_lies_in_a_few_long_runs(tmp_path):
    merged = MergedFile(Scratch(tmp_path), "merged")
    extents = [merged.append(Frame(number % 8, bytes(500))) for number in range(8000)]
    for partition in range(8):
        seeks = sum(a.offset + a.size != b.offset for a, b in pairwise(extents[partition::8]))
        assert seeks <= 10
    assert os.path.getsize(merged.file.path) <= 2 * 8000 * 500
