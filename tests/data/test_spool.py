"""Frames that are fetched before their task reads them."""

import threading

import pytest

from onyx_runtime.data.spill import Scratch
from onyx_runtime.executor.peers import InputLostError
from onyx_runtime.executor.spool import Spool
from onyx_runtime.protocol.ids import PieceId

FRAMES = [(PieceId(0, n // 4, 0), bytes([n]) * 100) for n in range(10)]


def stream(frames, ended, error=None):
    try:
        yield from frames
        if error:
            raise error
    finally:
        ended.set()


def drained(spool, frames, error=None):
    ended = threading.Event()
    found = spool.drain(stream(frames, ended, error))
    assert ended.wait(30)
    return found


def test_streams_are_read_unasked_and_what_outgrows_their_memory_goes_to_disk(tmp_path):
    scratch = Scratch(tmp_path)
    spool = Spool(scratch, memory=350)
    first, second = drained(spool, FRAMES), drained(spool, FRAMES[::-1])
    assert scratch.spilled_bytes == 1700
    assert (list(second), list(first)) == (FRAMES[::-1], FRAMES)


def test_memory_is_used_again_once_its_frames_are_read(tmp_path):
    scratch = Scratch(tmp_path)
    spool = Spool(scratch, memory=1000)
    for _ in range(3):
        assert list(drained(spool, FRAMES)) == FRAMES
    assert scratch.spilled_bytes == 0


def test_a_loss_reaches_the_reader_after_the_frames_before_it(tmp_path):
    found = drained(Spool(Scratch(tmp_path)), FRAMES[:1], InputLostError("gone", [], 3))
    assert next(found) == FRAMES[0]
    with pytest.raises(InputLostError, match="gone"):
        next(found)


def test_closing_ends_a_stream_at_its_next_frame(tmp_path):
    spool, frames = Spool(Scratch(tmp_path)), []
    closed, ended = threading.Event(), threading.Event()

    def slow():
        for frame in FRAMES:
            closed.wait(30)
            frames.append(frame)
            yield frame

    spool.drain(stream(slow(), ended))
    spool.close()
    closed.set()
    assert ended.wait(30)
    assert frames == FRAMES[:1]
