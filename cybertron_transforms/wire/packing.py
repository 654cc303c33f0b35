"""Shortens a filled string for sending, and restores it. Any string comes back unchanged.

A run of filler (Special) and an entry of the constant table (Const) each become an escape
character and a one-character code. Everything else (Value) stands for itself.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

MAX_CONSTANTS = 32
MIN_CONSTANT_LENGTH = 3
MIN_RUN = 3

_ESCAPE = "\x1b"
_LONGEST_RUN = 92
_LONG_RUN = 256  # The one length above that with a code of its own.

# Long text uses only short runs, to limit its growth: a receiver budgets memory by encoded size.
_LONG_TEXT = 1024
_LONGEST_RUN_IN_LONG_TEXT = 16


class Packer:
    """Packs and unpacks one field's text: str or bytes, whichever `filler` is."""

    def __init__(self, filler: Any, constants: Sequence[Any]) -> None:
        def text(ascii_text: str) -> Any:
            return ascii_text if isinstance(filler, str) else ascii_text.encode()

        def splitter(*repeats: str) -> Callable[[Any], list[Any]]:
            # Each alternative starts with a literal, which lets the search skip ahead quickly.
            literals = [*sorted(constants, key=len, reverse=True), self._escape]
            runs = [re.escape(filler) * 2 + text(f"{{{repeat}}}") for repeat in repeats]
            pattern = text("|").join([*map(re.escape, literals), *runs])
            return re.compile(text("(%s)") % pattern).split

        self._escape = text(_ESCAPE)
        self._join = text("").join
        runs = [filler * length for length in (*range(MIN_RUN, _LONGEST_RUN + 1), _LONG_RUN)]
        ranges = [self._escape, *runs, *constants]
        self._codes = {one: text(_ESCAPE + chr(code)) for code, one in enumerate(ranges)}
        self._ranges = {code: one for one, code in self._codes.items()}
        self._split_ranges = splitter(f"{_LONG_RUN - 1}", f"{MIN_RUN - 1},{_LONGEST_RUN - 1}")
        self._split_long_text = splitter(f"{MIN_RUN - 1},{_LONGEST_RUN_IN_LONG_TEXT - 1}")
        self._split_codes = re.compile(text(f"({_ESCAPE}.)"), re.DOTALL).split

    def pack(self, text: Any) -> Any:
        if not text:
            return text
        if text in self._codes:
            return self._codes[text]
        parts = self._split_ranges(text) if len(text) < _LONG_TEXT else self._split_long_text(text)
        parts[1::2] = map(self._codes.__getitem__, parts[1::2])
        return self._join(parts)

    def unpack(self, packed: Any) -> Any:
        if self._escape not in packed:
            return packed
        if len(packed) == 2:
            return self._ranges[packed]
        parts = self._split_codes(packed)
        parts[1::2] = map(self._ranges.__getitem__, parts[1::2])
        return self._join(parts)
