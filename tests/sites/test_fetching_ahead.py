"""A task fetches from all other sites at once, and reads in the usual order."""

import threading
from types import SimpleNamespace

from onyx_runtime.data.spill import Scratch
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.task_run import RunServices, TaskRun
from onyx_runtime.protocol.blocks import Block, Frame, Manifest, ManifestId
from onyx_runtime.protocol.commands import Work
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.protocol.messages import ChannelSetup, RunTask
from onyx_runtime.protocol.worker_messages import ReadFrames

ME, NEAR, FAR, FURTHER = range(4)


class NotedPeers:
    """Each piece is one frame, which names its channel and its task."""

    me = ME
    blocks = SimpleNamespace(channels=[ChannelSetup("spilling", True, 1, False)] * 2)

    def __init__(self):
        self.has_sent_all = {holder: threading.Event() for holder in range(4)}

    def fetch(self, holder, wanted, fetches):
        yield from ((piece, b"%d.%d" % piece[:2]) for piece, _, _ in wanted)
        self.has_sent_all[holder].set()


def manifest(channel, holders):
    blocks = [Block(task, 0, 0, (holder,)) for task, holder in enumerate(holders)]
    inline = Block(len(blocks), 0, 0, inline=(Frame(0, b"inline"),))
    return Manifest(ManifestId(channel, 0), (*blocks, inline))


def test_reading_one_input_drains_the_distant_holders_of_the_next(tmp_path):
    peers = NotedPeers()
    services = RunServices(peers, Inputs(peers), 0, Scratch(tmp_path), print, None, frozenset())
    manifests = [manifest(0, [ME]), manifest(1, [FURTHER, NEAR, FAR, FURTHER, ME, FAR])]
    work = Work(distant={1: frozenset([FAR, FURTHER])})
    run = TaskRun(services, RunTask(Attempt(1, 0), work, [], {}), manifests)

    assert run.answer(ReadFrames(0)) == [b"0.0", b"inline"]
    assert peers.has_sent_all[FAR].wait(30) and peers.has_sent_all[FURTHER].wait(30)
    assert not peers.has_sent_all[NEAR].is_set()

    for _ in range(2):
        assert run.answer(ReadFrames(1)) == [*(b"1.%d" % task for task in range(6)), b"inline"]
        assert run.answer(ReadFrames(1)) == []
