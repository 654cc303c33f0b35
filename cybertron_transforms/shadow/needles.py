"""The constants that a consumer looks for in a string, and a filler that is in none of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cybertron_transforms.shadow.usage import Usage
from cybertron_transforms.wire.packing import MAX_CONSTANTS, MIN_CONSTANT_LENGTH

# ASCII with no case that is not white space, so `lower`, `strip` and `split` leave it alone.
_FILLERS = "$~^`" + "".join(map(chr, [*range(1, 9), *range(14, 27)]))


@dataclass(frozen=True)
class Alphabet:
    """How to write text of one type, str or bytes, for one field."""

    kind: type[str] | type[bytes]
    filler: str | bytes
    constants: tuple[str | bytes, ...]

    def text(self, ascii_text: str) -> str | bytes:
        return ascii_text if self.kind is str else ascii_text.encode()

    @property
    def empty(self) -> str:
        return repr(self.text(""))


def alphabets(usage: Usage) -> list[Alphabet]:
    """One for each type of text that the uses make sense on."""
    needles = list(dict.fromkeys(_needles(usage)))
    found = []
    for kind in (str, bytes):
        own = [needle for needle in needles if isinstance(needle, kind)]
        seen = {c for n in own for c in (n if isinstance(n, str) else n.decode("latin-1"))}
        filler = next((candidate for candidate in _FILLERS if candidate not in seen), None)
        if filler and (own or not needles):
            long = tuple(needle for needle in own if len(needle) >= MIN_CONSTANT_LENGTH)
            found.append(
                Alphabet(kind, filler if kind is str else filler.encode(), long[:MAX_CONSTANTS])
            )
    return found


def _needles(usage: Usage) -> Iterator[str | bytes]:
    for below in usage.descendants():
        op, args = below.term.op, below.term.args
        candidates: tuple[Any, ...] = ()
        if op in ("eq", "startswith", "endswith"):
            candidates = args[0]
        elif op in ("contains", "count"):
            candidates = args
        elif op in ("split", "strip", "trim", "find"):
            candidates = args[1:2]
        yield from (needle for needle in candidates if type(needle) in (str, bytes))
