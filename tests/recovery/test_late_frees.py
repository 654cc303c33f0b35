import pytest

from onyx_ir.properties import Store
from onyx_runtime.data.spill import Scratch
from onyx_runtime.errors import DamagedBlockError
from onyx_runtime.executor import block_manager
from onyx_runtime.plugins import Plugins
from onyx_runtime.protocol.blocks import Frame
from onyx_runtime.protocol.ids import PieceId
from onyx_runtime.protocol.messages import ChannelSetup
from onyx_runtime.stores.base import StoreContext


@pytest.mark.parametrize("store", [Store.SPILLING, Store.DISK])
def test_a_free_that_overtakes_a_push_never_leaves_half_a_block(tmp_path, monkeypatch, store):
    monkeypatch.setattr(block_manager, "is_intact", lambda _: True)
    context = StoreContext(Scratch(tmp_path), 1 << 20, None)
    channels = [ChannelSetup(store, True, 1, False)]
    blocks = block_manager.BlockManager(channels, Plugins.of([]).stores, context)
    cut, later = PieceId(0, 0, 1), PieceId(0, 1, 1)
    blocks.append(cut, [Frame(0, b"first")])
    blocks.drop(0)
    for piece in (cut, later):
        blocks.append(piece, [Frame(0, b"second")])
        blocks.seal(piece)
    assert list(blocks.read(later, [0])) == [Frame(0, b"second")]
    with pytest.raises(DamagedBlockError):
        list(blocks.read(cut, [0]))
