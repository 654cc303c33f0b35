"""The steps that read a shuffle's output, as a runner describes them to the analysis."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from cybertron_transforms.usercode.guards import StepObjects


@dataclass(frozen=True)
class OpaqueReader:
    """Anything that is not a step fused with its producer. It uses all that it receives."""

    label: str


@dataclass(frozen=True)
class Step:
    """A ParDo, and the readers of each of its outputs.

    Attributes:
      args, kwargs: As in the ParDo's payload, with Beam's placeholders for the side inputs.
      outputs: Readers by output tag. The main output's tag is None. An output that is listed with
        no readers is unused; one that is not listed is taken to be wholly used.
      windows_read_values: False if the input has one of Beam's own WindowFns, which do not look at
        the value of a `TimestampedValue`.
    """

    label: str
    dofn: Any
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    outputs: Mapping[str | None, Sequence[Reader]] = field(default_factory=dict)
    windows_read_values: bool = True

    @property
    def objects(self) -> StepObjects:
        return StepObjects(self.dofn, self.args, self.kwargs)


@dataclass(frozen=True)
class Combiner(Step):
    """A CombineFn, given as `dofn`, to which the runner adds each pair's value before a shuffle.

    The runner may do anything with the keys and the accumulators. It must not encode the values.
    """


class LaterUse(NamedTuple):
    """One operation on a value, such as ("item", ("url",)), and what is done with its result.

    The `parts` tell all only if that result is of the expected `kind`: "dict", "sequence" or
    "object". One of any other is used wholly. With no kind, the result is not looked at.
    """

    op: str
    args: tuple[Any, ...] = ()
    is_whole: bool = False
    kind: str = ""
    parts: tuple[LaterUse, ...] = ()


@dataclass(frozen=True)
class Shuffle:
    """A later shuffle, whose plan has these `uses`.

    If a plan `forwards` to it, the runner must call `let_markers_pass` on its codec. Its readers
    must be watched whenever the earlier shuffle's records are shrunk. If it steps back, so must
    the earlier one.
    """

    label: str
    uses: tuple[LaterUse, ...]
    has_keys: bool


Reader: TypeAlias = Step | OpaqueReader | Shuffle


def steps_among(readers: Sequence[Reader]) -> Iterator[Step]:
    """The steps among the readers, and all those that are fused after them."""
    for reader in readers:
        if isinstance(reader, Step):
            yield reader
            for later in reader.outputs.values():
                yield from steps_among(later)
