"""Seeded consumers in which pure code on one record is mixed with code that has to stay."""

import contextlib
import dataclasses
import datetime
import json
import math
import random
from typing import NamedTuple

from tests.cybertron.harness import compare
from tests.cybertron.random_programs import load

HEAD = """\
import json, re

PAIR = re.compile(r"(\\w)=(\\d+)")
STOP = frozenset(["a=1", "b"])

def fields_of(text, separator=","):
    found = {}
    for token in text.split(separator):
        name, _, value = token.partition("=")
        found[name] = value
    return found

def number_in(text):
    try:
        return int(text[-1:])
    except ValueError:
        return -1

def grow(items):
    items += ["more"]
    return len(items)
"""
# The same few names serve everywhere, so that one loop's variables meet another's.
TEXTS, NUMBERS = ["s", "t", "u"], ["m", "n"]


class Program:
    def __init__(self, rng, kind):
        self.rng, self.kind = rng, kind
        self.known = set()  # Most reads are of these, which have just been assigned.

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def field(self, name):
        forms = {"dict": "r[{0!r}]", "json": "json.loads(r)[{0!r}]", "tuple": "r[{1}]"}
        return forms.get(self.kind, "r.{0}").format(name, Row._fields.index(name))

    def variable(self, names, otherwise):
        choices = names if self.rng.random() < 0.04 else sorted(self.known.intersection(names))
        return self.rng.choice(choices) if choices and self.rng.random() < 0.7 else otherwise

    def text(self, depth=1):
        if not depth:
            return self.variable(TEXTS, self.field(self.rng.choice(["line", "line", "kind"])))
        text = self.text(depth - 1)
        return self.pick(
            lambda: text,
            lambda: f"{text}[{self.rng.randrange(2)}:3].{self.rng.choice(['upper', 'title'])}()",
            lambda: f"{self.tokens()}[{self.rng.choice([0, 0, -1, -1, 1])}]",
            lambda: f"fields_of({text}).get('a', key)",
            lambda: f"fields_of({text}, separator=';').get('b', '')",
            lambda: f"f'{{{self.variable(NUMBERS, 7)}:02}}{{{self.variable(TEXTS, 'key')}!r}}'",
            lambda: f"({text} if {self.condition()} else key)",
            lambda: f"'+'.join(sorted(set({self.tokens()}) - STOP))",
            lambda: f"'+'.join({{len(w): w for w in {self.tokens()}}}.values())",
            lambda: f"({text} + mark)",
        )

    def tokens(self):
        return self.pick(
            lambda: self.variable(["ws"], f"{self.text(0)}.split(',')"),
            lambda: self.variable(["ws"], self.field("tags")),
            lambda: f"[w[:1] for w in {self.text(0)}.split(',') if w != {self.text(0)}]",
        )

    def number(self):
        return self.pick(
            lambda: self.variable(NUMBERS, self.field("count")),
            lambda: f"number_in({self.text(0)})",
            lambda: f"sum(len(w) for w in {self.tokens()})",
            lambda: f"({self.field('count')} + len(out))",
            lambda: f"len({{{self.field('ratio')}, {self.field('other')}}})",
            lambda: self.pick(
                lambda: f"6 // {self.field('count')}",
                lambda: f"grow({self.tokens()})",
                lambda: f"len({self.tokens()})",
            ),
        )

    def condition(self):
        return self.pick(
            lambda: f"{self.text(0)} < 'b'",
            lambda: f"{self.number()} > 1",
            lambda: f"{self.text(0)} in seen",
            lambda: f"{self.field('kind')} in ('a', 'b')",
            lambda: f"(found := PAIR.search({self.text(0)})) and found[2] > '1'",
            lambda: f"isinstance({self.field('other')}, float)",
            lambda: "len(out) % 2",
        ).join("()")

    def output(self):
        return self.pick(
            self.text,
            self.text,
            self.number,
            lambda: f"({self.text()}, {self.number()})",
            lambda: self.pick(
                self.tokens,
                lambda: f"{self.tokens()}[:2]",
                lambda: self.field("ratio"),
                lambda: f"{{'k': {self.text()}}}",
                lambda: f"[({self.text(0)}, x) for x in out[:2] if x == 0]",
            ),
        )

    def assignment(self, names, value):
        self.known.add(name := self.rng.choice(names))
        return [f"{name} = {value}"]

    def block(self, depth, in_loop, given=()):
        outer, self.known = self.known, self.known | {*given}
        count = self.rng.randint(1, 2 + (depth == 2) * 2)
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        self.known = outer
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        def inner(*given):
            return self.block(depth - 1, in_loop or bool(given), given)

        jumps = ["continue"] * 4 + ["break"] * 2 if in_loop else []
        simple = [
            *[lambda: self.assignment(TEXTS, self.text())] * 2,
            lambda: self.assignment(NUMBERS, self.number()),
            lambda: self.assignment(["ws"], self.tokens()),
            *[lambda: [f"out.append({self.output()})"]] * 4,
            lambda: [f"seen.add({self.text()})"],
            lambda: [f"if {self.condition()}:", f"    {self.rng.choice([*jumps, 'return out'])}"],
            lambda: self.pick(
                lambda: [f"{self.variable(NUMBERS, 'total')} += {self.number()}"],
                lambda: [f"later.append(lambda: {self.text(0)})"],
                lambda: [f"{self.tokens()}.append('added')"],
                lambda: [f"assert {self.number()} != 4, {self.text()}"],
                lambda: [f"if {self.condition()}:", "    kept.append(r)"],
                lambda: [f"seen.add({self.field('ratio')})", "out.append(len(seen))"],
            ),
        ]
        nested = [
            lambda: [f"if {self.condition()}:", *inner()],
            lambda: [f"if {self.condition()}:", *inner(), "else:", *inner()],
            lambda: [f"for u in {self.tokens()}[:3]:", *inner("u")],
            lambda: [f"for n, t in enumerate({self.tokens()}[:2]):", *inner("n", "t")],
            lambda: ["try:", *inner(), "except (IndexError, ZeroDivisionError):", *inner()],
            lambda: self.pick(
                lambda: ["try:", *inner(), "finally:", "    out.append('finally')"],
                lambda: ["for u in 'ab':", *inner("u"), "else:", *inner()],
                lambda: ["for r in values[:2]:", *inner("r")],
            ),
        ]
        return self.pick(*(nested if depth and self.rng.random() < 0.4 else simple))

    def comprehension(self):
        clauses = f"for r in values{self.rng.choice(['', f' if {self.condition()}'])}"
        outer = self.known
        if self.rng.random() < 0.4:
            clauses += f" for u in {self.tokens()}[:3]"
            self.known = outer | {"u"}
            clauses += self.rng.choice(["", f" if {self.condition()}"])
        form = self.rng.choice(
            ["[{0} {2}]", "list({0} {2})", "{{{1}: {0} {2}}}", "len({{{1} {2}}})"]
        )
        source = form.format(self.output(), self.text(), clauses)
        self.known = outer
        return [f"out.append({source})"]

    def shared_helper(self):
        """One function that records come to in several ways."""
        calls = ["one, None, True", "one, None, False", "one, two, False", "None, two, False"]
        calls += ["one if len(out) % 2 else [one], None, None"]
        made = (f"pick({call})" for call in self.rng.choices(calls, k=2))
        return [
            "def pick(first, second, is_first):",
            "    if is_first is None:",
            "        return 'nothing'",
            "    r = first if is_first or second is None else second",
            f"    return is_first, {self.field('kind')}",
            "for one, two in zip(values, values[1:]):",
            f"    out.append(({', '.join(made)}))",
        ]

    def over_records(self):
        head = self.rng.choice(["for r in values:"] * 3 + ["for n, r in enumerate(values):"])
        return self.pick(
            *[lambda: [head, *self.block(2, True)]] * 5,
            *[self.comprehension] * 2,
            lambda: [
                f"out += [{self.text()} for r in sorted(values, key=lambda r: {self.number()})]"
            ],
            self.shared_helper,
            lambda: [f"values = sorted(values, key=lambda r: {self.text()})"],
            lambda: [
                "def handle(r):",
                *self.block(2, False),
                "for one in values:",
                "    handle(one)",
            ],
        )

    def source(self):
        lines = ["s = t = u = ''; m = n = total = 0; mark = '!'; ws = []; seen = set()"]
        lines += ["key, values = group", "kept, later = [], []"]
        for _ in range(self.rng.choice([1, 1, 2])):
            lines += self.over_records()
        lines.append(f"out.append((total, {self.variable(TEXTS + NUMBERS, 0)}, len(values)))")
        lines += ["for r in kept:", f"    out.append({self.text()})", "out += [f() for f in later]"]
        body = "".join(f"    {line}\n" for line in lines)
        consume = (
            "def consume(group):\n    out = []\n    try:\n        run(group, out)\n"
            "    except Exception as error:\n        out.append(error)\n    return out\n"
        )
        return f"{HEAD}\ndef run(group, out):\n{body}\n{consume}"


class Row(NamedTuple):
    kind: str
    line: str
    tags: list
    count: int
    ratio: float
    other: object
    blob: str


Item = dataclasses.make_dataclass("Item", Row._fields)
Item.__module__ = __name__  # So that pickle finds it.


def record(rng, kind):
    tokens = rng.choices(["a=1", "a=2", "b=3;b=4", "b", "c", "", "é=5"], k=rng.randint(2, 4))
    ratio = rng.choice([0.5, -0.0, 2.0, math.inf] * 3 + [math.nan])
    other = rng.choice(
        [ratio, ratio, None, 2, "a", (1, [2])] + [datetime.date.min] * (kind != "json")
    )
    tags = rng.choices("abc", k=rng.randint(1, 3))
    row = Row(rng.choice("abc"), ",".join(tokens), tags, rng.randrange(5), ratio, other, "y" * 200)
    makers = {"dict": row._asdict, "json": lambda: json.dumps(row._asdict()), "named": lambda: row}
    return (makers | {"tuple": lambda: tuple(row), "object": lambda: Item(*row)})[kind]()


def check_seed(seed):
    """Returns how many of the seed's records were moved, and how many there were."""
    rng = random.Random(seed)
    kind = rng.choice(["dict", "dict", "json", "tuple", "named", "object"])
    while True:
        source = Program(rng, kind).source()
        with contextlib.suppress(SyntaxError):  # Such as `:=` in a comprehension's iterable.
            namespace = load(source)
            break
    try:
        result = compare(namespace["consume"], [record(rng, kind) for _ in range(12)])
    except BaseException as error:
        error.add_note(f"Seed {seed}, on records of kind {kind}:\n{source}")
        raise
    return sum(result.moved), len(result.moved)
