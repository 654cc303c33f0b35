"""The outcome of analysing one shuffle edge, which travels from the driver to the workers."""

from dataclasses import dataclass
from typing import Self

from cybertron_transforms.usercode.assumptions import Assumption


@dataclass(frozen=True)
class ShrinkPlan:
    """How to shrink the values of one edge. It holds only strings and numbers, so it pickles.

    Attributes:
      explanation: Lines that say what is kept and dropped, or what forced the whole record.
      shadow: The generated program, or None if every record goes whole.
      classes: Record classes that are sent as an index into this table instead of by name.
      assumptions: The module globals that the analysis took as fixed.
      carriers: Labels of the steps whose outputs may hold shrunk values.
    """

    explanation: tuple[str, ...]
    shadow: str | None = None
    classes: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()
    carriers: tuple[str, ...] = ()

    @classmethod
    def taken_whole_by(cls, reader: str) -> Self:
        return cls((f"whole record: {reader} takes it as it is",))

    @property
    def shrinks(self) -> bool:
        return self.shadow is not None

    def __str__(self) -> str:
        return "\n".join(self.explanation)
