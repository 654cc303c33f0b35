"""The outcome of analysing one shuffle edge, which travels from the driver to the workers."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from cybertron_transforms.readers import LaterUse
from cybertron_transforms.usercode.guards import Guards


class Projection(NamedTuple):
    """A cheaper way to shrink a dict: a message that is a dict too, with whole values.

    Attributes:
      tag: The side of a join that it is for, and `side` that side's number.
      keys: All that the readers may look up.
      code_key: The message's key for the code of the dict's own keys.
      key_sets: The name that the shadow has for the table of those codes.
    """

    tag: str | None
    side: int
    keys: tuple[str, ...]
    code_key: str
    key_sets: str


class Rewrite(NamedTuple):
    function: int  # Its number among the objects of the guards.
    syntax: bytes  # Pickled.


class Moves(NamedTuple):
    """The consumer's pure code, which a sender may run in its place.

    Attributes:
      source: That code. `VISITS` lists, for each side, the functions to call on a record.
      actions: For each kind that is left to the consumer, its visit and its number of values.
      tags: The sides of a join.
      rewrites: The consumer's functions, changed so that they can replay those actions.
    """

    source: str
    actions: tuple[tuple[int, int], ...]
    tags: tuple[str, ...]
    rewrites: tuple[Rewrite, ...]


@dataclass(frozen=True)
class ShrinkPlan:
    """How to shrink the values of one edge. It holds only plain data, so it pickles.

    Attributes:
      explanation: Lines that say what is kept and dropped, or what forced the whole record.
      shadow: The generated program, or None if it could drop nothing.
      classes: Record classes that are sent as an index into this table instead of by name.
      guards: The bindings that the analysis took as fixed.
      carriers: Labels of the steps whose outputs may hold shrunk values.
      shrinks_text: Whether it may cut parts out of strings or messages, or move code away from its
        variables. These leave no marker.
      uses: What is read of each side's values, for the plan of an earlier shuffle.
      forwards: Labels of the later shuffles to which shrunk values may go on.
    """

    explanation: tuple[str, ...]
    shadow: str | None = None
    classes: tuple[str, ...] = ()
    guards: Guards = field(default_factory=Guards)
    carriers: tuple[str, ...] = ()
    shrinks_text: bool = False
    projections: tuple[Projection, ...] = ()
    moves: Moves | None = None
    uses: tuple[LaterUse, ...] = ()
    forwards: tuple[str, ...] = ()

    @classmethod
    def taken_whole_by(cls, reader: str) -> Self:
        return cls((f"whole record: {reader} takes it as it is",))

    @property
    def shrinks(self) -> bool:
        return self.shadow is not None or self.moves is not None

    def __str__(self) -> str:
        return "\n".join(self.explanation)
