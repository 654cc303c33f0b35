"""Seeded records whose text is dense in separators, needles, fillers and awkward Unicode."""

import dataclasses
from typing import Any, NamedTuple

import apache_beam as beam

SEPARATORS = [",", ";", ":", " ", "=", "\t", "::", ", ", "aa"]
NEEDLES = ["a", "b", "ab", "aa", "aba", "id=", "A", "$", "~", ",", ":", " ", "x y", "7", "é", "i"]
ODDITIES = ["$$$$", "~", "\x1b", "\x1b\x03", "\0", "İ", "ß", "Σ", "😀", "\xa0", "\x1f", "\n", "ID="]

TEXT_FIELDS = ["kind", "text", "other"]
FIELDS = [*TEXT_FIELDS, "number", "inner", "tags", "blob"]
KINDS = ["text", "bytes", "dict", "tuple", "named", "data", "slots", "row"]


class Named(NamedTuple):
    kind: Any
    text: Any
    other: Any
    number: Any
    inner: Any
    tags: Any
    blob: Any

    def head(self):
        return self.text.split(",")[0]


@dataclasses.dataclass
class Data:
    kind: Any
    text: Any
    other: Any
    number: Any
    inner: Any
    tags: Any
    blob: Any

    def head(self):
        return self.other[:3] if self.kind == "a" else self.kind


@dataclasses.dataclass(frozen=True, slots=True)
class Slots:
    kind: Any
    text: Any
    other: Any
    number: Any
    inner: Any
    tags: Any
    blob: Any


CLASSES = {"named": Named, "data": Data, "slots": Slots, "row": beam.Row}


def text(rng):
    separators = rng.sample(SEPARATORS[:4], 2) + rng.sample(SEPARATORS, 2)
    oddness = rng.choice([0, 0, 0.15])
    pieces = []
    for _ in range(rng.choice([0, 1, 2, 4, 8, 12, 20, 30])):
        roll = rng.random()
        if roll < oddness:
            pieces.append(rng.choice(ODDITIES))
        elif roll < 0.5:
            pieces.append(rng.choice(separators))
        elif roll < 0.8:
            pieces.append(rng.choice(NEEDLES))
        else:
            pieces.append("".join(rng.choices("qrstUVW0123", k=rng.choice([1, 3, 12, 30]))))
    return "".join(pieces)


def oddball(rng):
    return rng.choice([None, 0, 3, True, 2.5, 2**70, "", b"a,b", [], ["a", "b"], {}, ("a", "b", 1)])


def record(rng, kind):
    if rng.random() < 0.03:
        return oddball(rng) if rng.random() < 0.5 else record(rng, rng.choice(KINDS))
    if kind == "text":
        return text(rng)
    if kind == "bytes":
        return rng.choice([b"", b"", b"\xf7", b"\xf7\xc1"]) + text(rng).encode()
    fields = {
        "kind": rng.choice(NEEDLES[:4]),
        "text": text(rng),
        "other": text(rng),
        "number": rng.randrange(-2, 6),
        "inner": {"kind": rng.choice(NEEDLES[:4]), "text": text(rng), "blob": "z" * 40},
        "tags": [text(rng) for _ in range(rng.randrange(3))],
        "blob": "y" * 80,
    }
    for name in FIELDS:
        if rng.random() < 0.03:
            fields[name] = oddball(rng)
    if rng.random() < 0.03:
        fields["blob"] = fields["other"] = fields[rng.choice(["inner", "tags"])]
    if kind == "dict":
        names = rng.sample(FIELDS, len(FIELDS))
        return {name: fields[name] for name in names if rng.random() < 0.93}
    return tuple(fields.values()) if kind == "tuple" else CLASSES[kind](**fields)
