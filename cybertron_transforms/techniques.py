"""Switches for the ways of shrinking a record, so that each one's saving can be measured."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Techniques:
    """Which techniques a plan may use. Fields that no record needs are always dropped.

    Attributes:
      conditional: Test the consumer's conditions on each record, and drop what that record's
        path through the consumer does not read.
      text: Shrink `str` and `bytes` values to the ranges that matter.
      deletion: Where no position is observed, delete the other ranges instead of filling them.
      constants: Send the consumer's own constants as indexes into a table.
    """

    conditional: bool = True
    text: bool = True
    deletion: bool = True
    constants: bool = True


ALL_TECHNIQUES = Techniques()
STATIC_PRUNING = Techniques(conditional=False, text=False)
