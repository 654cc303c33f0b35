"""Records which ranges of a string matter, and builds an equivalent string from them."""

from collections.abc import Sequence
from typing import AnyStr

Marks = list[tuple[int, int]]


def concretize(text: AnyStr, marks: Marks, filler: AnyStr) -> AnyStr:
    """Keeps the marked ranges, merged where they touch, and fills the gaps up to the last one."""
    marks.sort()
    pieces = []
    done = 0
    for start, end in marks:
        if start > done:
            pieces.append(filler * (start - done))
            done = start
        if end > done:
            pieces.append(text[done:end])
            done = end
    return text[:0].join(pieces)


def clamp(index: int, length: int) -> int:
    """Where a slice that starts at `index` really starts."""
    if index < 0:
        return index + length if index > -length else 0
    return index if index < length else length


def mark_matches(marks: Marks, text: AnyStr, offset: int, needle: AnyStr) -> None:
    mark_separators(marks, text.split(needle), offset, len(needle), None)


def mark_separators(
    marks: Marks, tokens: Sequence[AnyStr], offset: int, width: int, count: int | None
) -> list[int]:
    """Marks the separator after each of the first `count` tokens, and returns their offsets."""
    starts = []
    for token in tokens[:count]:
        starts.append(offset)
        offset += len(token) + width
        marks.append((offset - width, offset))
    if len(starts) == len(tokens):
        marks.pop()
    return starts


def mark_partition(marks: Marks, parts: Sequence[AnyStr], offset: int) -> list[int]:
    start = offset + len(parts[0])
    end = start + len(parts[1])
    if end > start:
        marks.append((start, end))
    return [offset, start, end]


def mark_whitespace(marks: Marks, words: Sequence[AnyStr], offset: int, text: AnyStr) -> list[int]:
    starts = []
    done = 0
    for word in words:
        start = text.index(word, done)
        marks.append((offset + done, offset + start))
        starts.append(offset + start)
        done = start + len(word)
    marks.append((offset + done, offset + len(text)))
    return starts


def mark_tokens(marks: Marks, tokens: Sequence[AnyStr], starts: Sequence[int]) -> None:
    marks += [(start, start + len(token)) for token, start in zip(tokens, starts, strict=True)]
