"""What the master knows of a task's output, and what it tells a consumer."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from onyx_runtime.protocol.ids import ExecutorId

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


@dataclass(frozen=True)
class Manifest:
    """The blocks of an input, in producer order. All of a stage's tasks share one."""

    id: ManifestId
    blocks: tuple[Block, ...]


def lane_of(partition: int, partitions: int, lanes: int) -> int:
    return partition * lanes // partitions


def partitions_of(lane: int, partitions: int, lanes: int) -> range:
    return range(-(-lane * partitions // lanes), -(-(lane + 1) * partitions // lanes))
