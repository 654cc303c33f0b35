"""From a task's records to the frames and digest of its block."""

import random
from dataclasses import replace

import pytest

from onyx_ir.properties import Dataflow
from onyx_runtime.data.frames import RECORD_OVERHEAD, unpack
from onyx_runtime.data.writer import BlockWriter
from tests.data.records import rows_of
from tests.support.graphs import graph, planned

[PULLED] = planned(graph("a => b")).channels


def write(rows, channel=PULLED, memory=1 << 30, inline_limit=0):
    """Does what an engine does. Also returns each batch of frames that was sent."""
    sent = []
    writer = BlockWriter(channel, 0, memory, inline_limit, sent.append)
    for row in rows:
        for column, item in zip((writer.keys, writer.values, writer.contexts), row, strict=True):
            column.append(item)
        writer.room -= sum(map(len, row)) + RECORD_OVERHEAD
        if writer.room < 0:
            writer.flush()
    return writer.close(), sent


def random_rows(seed, count=300):
    rng = random.Random(seed)
    contexts = rng.choice([[b"same"], [b"", b"one", b"two"]])
    return [
        (b"%d" % rng.randrange(40), rng.randbytes(rng.randrange(1, 300)), rng.choice(contexts))
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_each_key_stays_in_one_partition_and_in_order(seed):
    rows = random_rows(seed)
    written, sent = write(rows, memory=[500, 20_000, 1 << 30][seed % 3])
    frames = [frame for batch in sent for frame in batch]
    placed = [(frame.partition, row) for frame in frames for row in rows_of(unpack(frame.data))]
    assert len({(partition, row[0]) for partition, row in placed}) == len({r[0] for r in rows})
    assert sorted((row for _, row in placed), key=lambda r: r[0]) == sorted(
        rows, key=lambda r: r[0]
    )
    assert written.records.sum() == len(rows)
    assert written.wire_bytes == sum(len(frame.data) for frame in frames)


@pytest.mark.parametrize("seed", range(4))
def test_the_digest_ignores_order_and_buffering_but_nothing_else(seed):
    rows = random_rows(seed)
    digest = write(rows)[0].digest
    assert write(random.Random(0).sample(rows, len(rows)), memory=3000)[0].digest == digest
    key, value, context = rows[0]
    other = next(row for row in rows if row[0] != key)
    rest = [row for row in rows[1:] if row is not other]
    for changed in (
        [other],
        [other, rows[0], rows[0], rows[0]],
        [other, (key, value + b"!", context)],
        [other, (key, value, b"later")],
        [(other[0], value, other[2]), (key, other[1], context)],
    ):
        assert write(changed + rest)[0].digest != digest


def test_only_a_small_block_is_inline():
    small, sent = write(random_rows(0, 3), memory=100, inline_limit=5000)
    assert len(small.inline) == 3 and not sent
    large, sent = write(random_rows(0, 100), memory=100, inline_limit=5000)
    assert large.inline is None and sum(map(len, sent)) == 100


def test_a_push_sends_early_and_then_in_growing_batches():
    rows = [(b"%d" % (n % 3), bytes(10_000), b"") for n in range(600)]
    assert len(write(rows)[1]) == 1
    _, sent = write(rows, replace(PULLED, dataflow=Dataflow.PUSH, partitions=64))
    sizes = [sum(len(unpack(frame.data).values) for frame in batch) for batch in sent]
    assert sizes[0] < 30 and sizes[-2] > 2 * sizes[0]


def test_a_hot_partition_is_cut_into_frames_of_bounded_size():
    rows = [(b"%d" % max(n % 9, 5), b"%010000d" % n, b"") for n in range(600)]
    [frames] = write(rows)[1]
    found = [rows_of(unpack(frame.data)) for frame in frames]
    assert max(map(len, found)) < 60
    assert (
        len({(frame.partition, some[0][0]) for frame, some in zip(frames, found, strict=True)}) == 4
    )
    assert sorted(row for some in found for row in some) == sorted(rows)
