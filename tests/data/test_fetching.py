"""Fetching from another executor, over real gRPC."""

import pytest

from onyx_ir.properties import Compression
from onyx_runtime.data.frames import pack
from onyx_runtime.data.spill import Scratch
from onyx_runtime.executor.block_manager import BlockManager
from onyx_runtime.executor.peers import InputLostError, Peers
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.protocol.messages import ChannelSetup
from onyx_runtime.stores.base import StoreContext
from onyx_runtime.stores.local import SpillingStore
from onyx_runtime.transport.base import Credentials
from onyx_runtime.transport.grpc_environment import GrpcEnvironment
from tests.data.records import records_of

PIECE = PieceId(0, 0, 0)
FRAMES = pack(
    records_of([], [bytes([n]) * 100_000 for n in range(200)]), range(201), Compression.NONE
)


@pytest.fixture
def link(tmp_path):
    """A reader, and a list of the frames that the holder has taken from its store."""
    taken = []

    class CountingStore(SpillingStore):
        def read(self, *wanted):
            for frame in super().read(*wanted):
                taken.append(frame)
                yield frame

    context = StoreContext(Scratch(tmp_path), 1 << 30, None)
    blocks = BlockManager(
        [ChannelSetup("spilling", True, 1, False)], {"spilling": CountingStore}, context
    )
    network = GrpcEnvironment(Credentials())
    holder, reader = Peers(0, blocks, network), Peers(1, blocks, network)
    holder.put(0, PIECE, [Frame(0, data) for data in FRAMES], last=True)
    reader.addresses[0] = network.serve(0, "127.0.0.1", {"fetch": holder.answer_fetch})
    yield reader, taken
    network.close()


def test_a_holder_stays_only_a_little_ahead_of_its_reader(link):
    reader, taken = link
    fetched = []
    for _, data in reader.fetch(0, [(PIECE, [0], b"")], fetches=100):
        fetched.append(data)
        assert len(taken) <= len(fetched) + 4
    assert fetched == FRAMES


def test_a_missing_piece_is_reported_as_lost(link):
    missing = PIECE._replace(task=1)
    with pytest.raises(InputLostError) as caught:
        list(link[0].fetch(0, [(PIECE, [0], b""), (missing, [0], b"")]))
    assert (caught.value.pieces, caught.value.holder) == ((missing,), 0)
