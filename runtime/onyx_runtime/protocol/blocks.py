"""What the master knows of a task's output, and what it tells a consumer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from onyx_runtime.protocol.ids import RESTORED, ExecutorId, Place

Indices = NDArray[np.int64]


class Frame(NamedTuple):
    """Some records of one partition, as `data.frames` packs them."""

    partition: int
    data: bytes


@dataclass(frozen=True, slots=True)
class Block:
    """All that one attempt wrote to one channel.

    Its partitions fall into consecutive lanes, one for each of its `homes`. A block without
    homes outlives any executor: it is `inline`, or in a shared store under its `receipt`.
    """

    task: int
    attempt: int
    digest: int
    homes: tuple[ExecutorId, ...] = ()
    inline: tuple[Frame, ...] | None = None
    receipt: bytes = b""
    records: int = 0
    saved: bytes | None = None  # The receipt for its copy in the checkpoint.

    def saved_copy(self) -> "Block":
        assert self.saved is not None
        return replace(self, attempt=RESTORED, homes=(), receipt=self.saved, saved=None)


@dataclass(frozen=True, slots=True)
class Residual:
    """Work that a running task has given away, for a new task of the same stage."""

    number: int  # Among those of the task that gave it.
    cut: bytes  # The engine's rule for which work it is, so that a rerun can give the same.
    place: Place  # Among its parent's residuals.
    block: Block
    seconds: float  # An estimate of the work.


@dataclass(frozen=True)
class Written:
    """What a worker wrote to one channel, before its supervisor has stored it."""

    digest: int
    bytes: Indices  # By partition: encoded, before framing and compression.
    records: Indices
    wire_bytes: int
    inline: tuple[Frame, ...] | None


class ManifestId(NamedTuple):
    channel: int
    version: int
    task: int | None = None  # Set on a one-to-one channel, where each task has its own.
    site: str | None = None  # Set if it has only the blocks that one site made.


@dataclass(frozen=True)
class Manifest:
    """The blocks of an input, in producer order. All of a stage's tasks share one."""

    id: ManifestId
    blocks: tuple[Block, ...]
    is_passing: bool = False  # It serves one turn of a streaming job, and travels with that.

    @cached_property
    def digest(self) -> int:
        """The same for the same records, however they were shared among producers."""
        return sum(block.digest for block in self.blocks) % (1 << 64)

    @cached_property
    def holders(self) -> frozenset[ExecutorId]:
        return frozenset(home for block in self.blocks for home in block.homes)


def digest_of(inputs: Iterable[Manifest], but: set[int]) -> int:
    """One digest of a task's inputs, but for those at these positions."""
    digests = (found.digest for position, found in enumerate(inputs) if position not in but)
    return xxh3_64_intdigest(b"".join(digest.to_bytes(8) for digest in digests))


def lane_of(partition: int, partitions: int, lanes: int) -> int:
    return partition * lanes // partitions


def partitions_of(lane: int, partitions: int, lanes: int) -> range:
    return range(-(-lane * partitions // lanes), -(-(lane + 1) * partitions // lanes))
