"""What a task tells the driver. It imports little, since the driver needs none of the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onyx_beam_runner.files.kept_shards import FilesKept
from onyx_beam_runner.model.column_use import ColumnUse


class Saving(NamedTuple):
    """What one task did on one channel."""

    saved_bytes: int
    records: int  # That were shrunk. One that was only escaped is whole.
    switches: int


@dataclass(frozen=True)
class TaskResults:
    metrics: Sequence[bytes]  # Beam's monitoring infos.
    savings: Mapping[int, Saving]  # Cybertron's, by channel.
    files_kept: FilesKept = field(default_factory=list)  # Empty without a checkpoint.
    files_read: dict[str, Any] = field(default_factory=dict)  # Likewise. It is a `FilesRead`.
    columns: dict[int, ColumnUse] = field(default_factory=dict)  # By vertex.
    profile: bytes = b""  # Only with `--profile_cpu`.
