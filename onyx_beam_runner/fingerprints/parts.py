"""The graph of named things that a stage can reach, and its digest."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from xxhash import xxh3_128_hexdigest


@dataclass(eq=False)
class Part:
    """One thing that a message can name: a step, a function, a class or a variable."""

    words: str
    home: str | None = None  # The user's module whose import makes it, if a worker imports one.
    digest: str = ""  # It leaves out the parts that this one refers to.
    refers_to: list["Part"] = field(default_factory=list)
    doubt: str | None = None
    libraries: set[str] = field(default_factory=set)  # Top-level names, with Python's own.
    names: set[str] = field(default_factory=set)  # That its code mentions, or that it holds.
    data: list[object] = field(default_factory=list)  # Its strings, and its tables of plain data.
    class_places: list[object] = field(default_factory=list)  # Where its code defines classes.
    classes: set[int] = field(default_factory=set)  # The ids of the user's that it holds.
    runner_options: list[tuple[str, object]] = field(default_factory=list)  # Not in its digest.


def reached_from(roots: Iterable[Part]) -> list[Part]:
    found = list(dict.fromkeys(roots))
    seen = set(found)
    for part in found:
        fresh = [other for other in dict.fromkeys(part.refers_to) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found


def strings_of(parts: Iterable[Part]) -> set[str]:
    found: set[str] = set()
    level = [value for part in parts for value in part.data]
    while level:
        found.update(value for value in level if type(value) is str)
        tables = {id(v): v for v in level if isinstance(v, list | tuple | set | frozenset | dict)}
        level = [item for table in tables.values() for item in table]
        level += [v for table in tables.values() if type(table) is dict for v in table.values()]
    return found


def graph_digest(parts: list[Part]) -> str:
    """Covers which part refers to which, but not whether two equal parts are one object.

    Each round mixes a part's digest with those that it refers to, until no more are told apart.
    """
    digests = {part: part.digest for part in parts}
    while True:
        mixed = {p: joined([digests[p], *map(digests.__getitem__, p.refers_to)]) for p in parts}
        if len(set(mixed.values())) == len(set(digests.values())):
            return joined(sorted(set(mixed.values())))
        digests = mixed


def digests_by_words(parts: Iterable[Part]) -> dict[str, str]:
    """Parts may share their words, as the copies of a global that two steps hold do."""
    found: dict[str, set[str]] = {}
    for part in parts:
        found.setdefault(part.words, set()).add(part.digest)
    return {words: joined(sorted(digests)) for words, digests in found.items()}


def joined(digests: Iterable[str]) -> str:
    return xxh3_128_hexdigest(" ".join(digests).encode())
