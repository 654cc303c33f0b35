"""Seeded consumer programs, and the check that encoding changes nothing that they do."""

import collections
import itertools
import linecache
import operator
import random

from cybertron_transforms import Techniques
from tests.cybertron import random_records
from tests.cybertron.harness import compare
from tests.cybertron.random_records import FIELDS, KINDS, NEEDLES, SEPARATORS, TEXT_FIELDS


class Program:
    """Writes source with variables of four sorts: record, text, tokens and number."""

    def __init__(self, rng, kind):
        self.rng = rng
        self.kind = kind
        self.variables = {"record": [], "text": [], "tokens": [], "number": []}
        self.helpers = []
        self._ids = itertools.count()
        # A few needles per program make its searches interfere with one another.
        self._needles = rng.sample(NEEDLES, 3)
        self._separators = rng.sample(SEPARATORS[:4], 1) + rng.sample(SEPARATORS, 2)

    def pick(self, *makers):
        return self.rng.choice(makers)()

    def literal(self, choices):
        chosen = self.rng.choice(choices)
        return repr(chosen.encode() if self.kind == "bytes" else chosen)

    def needle(self):
        return self.literal(self._needles * 4 + self._separators + [""])

    def separator(self):
        return self.literal(self._separators)

    def small(self):
        return str(self.rng.choice([0, 0, 1, 1, 2, 3, 5, -1, -1, -2]))

    def field(self, name):
        record = self.rng.choice(self.variables["record"][-2:])
        if self.kind == "tuple" or (self.kind == "named" and self.rng.random() < 0.1):
            return f"{record}[{FIELDS.index(name) - self.rng.choice([0, 0, 0, len(FIELDS)])}]"
        if self.kind != "dict":
            return f"{record}.{name}"
        forms = ["{}[{!r}]"] * 4 + ["{}.get({!r})", "{}.get({!r}, 'a')", "itemgetter({1!r})({0})"]
        return self.rng.choice(forms).format(record, name)

    def source_text(self):
        if self.variables["text"] and self.rng.random() < 0.6:
            return self.rng.choice(self.variables["text"])
        record = self.rng.choice(self.variables["record"][-2:])
        if self.kind in ("text", "bytes"):
            return record
        if self.kind in ("named", "data") and self.rng.random() < 0.1:
            return f"{record}.head()"
        if self.rng.random() < 0.2:
            return f"{self.field('inner')}[{self.rng.choice(['kind', 'text'])!r}]"
        return self.field(self.rng.choice(TEXT_FIELDS))

    def text(self, depth=2):
        if depth <= 0 or self.rng.random() < 0.2:
            return self.source_text()
        rng, inner = self.rng, self.text(depth - 1)
        return self.pick(
            lambda: f"{self.tokens(depth - 1)}[{self.small()}]",
            lambda: f"{self.tokens(depth - 1)}[{self.small()}]",
            lambda: f"{self.tokens(depth - 1)}[{self.small()}]",
            lambda: f"{inner}[{self.bound()}:{self.bound()}]",
            lambda: f"{inner}[{inner}.find({self.needle()}) + {self.small()}:{self.bound()}]",
            lambda: f"{inner}[:{inner}.{rng.choice(['index', 'rfind'])}({self.needle()})]",
            lambda: (
                f"{inner}.{rng.choice(['strip', 'lstrip', 'rstrip'])}({self.maybe(self.needle)})"
            ),
            lambda: f"{inner}.{rng.choice(['lower', 'upper'])}()",
            lambda: f"{inner}.{rng.choice(['removeprefix', 'removesuffix'])}({self.needle()})",
            lambda: f"({inner} if {self.condition(depth - 1)} else {self.text(depth - 1)})",
            lambda: f"({inner} {rng.choice(['or', 'and'])} {self.text(depth - 1)})",
            lambda: f"{self.helper()}({inner})",
            lambda: self.pick(
                lambda: f"{inner}[{self.small()}]",
                lambda: f"{inner}[::{self.small()}]",
                lambda: f"{inner}.replace({self.needle()}, {self.separator()})",
                lambda: f"max({self.tokens(depth - 1)}, key=len)",
                lambda: f"next(iter({self.tokens(depth - 1)}), {inner})",
                lambda: (
                    f"dict(p.partition({self.separator()})[::2] for p in {self.tokens(0)})"
                    f".get({self.needle()}, {self.needle()})"
                ),
                lambda: f"{{'p': {inner}, 'q': {self.text(depth - 1)}}}['p']",
            ),
        )

    def maybe(self, make):
        return make() if self.rng.random() < 0.5 else ""

    def bound(self):
        return self.pick(str, str, self.small, self.small, lambda: self.number(0))

    def tokens(self, depth):
        rng = self.rng
        if self.variables["tokens"] and rng.random() < 0.5:
            tokens = rng.choice(self.variables["tokens"])
        else:
            method = self.pick(
                lambda: f"split({self.separator()})",
                lambda: f"split({self.separator()})",
                lambda: f"split({self.separator()})",
                lambda: "split()",
                lambda: f"split(None, {self.small()})",
                lambda: f"{rng.choice(['split', 'rsplit'])}({self.separator()}, {self.small()})",
                lambda: f"{rng.choice(['partition', 'rpartition'])}({self.separator()})",
            )
            tokens = f"{self.text(depth)}.{method}"
        roll = rng.random()
        if roll < 0.15:
            low, high = self.maybe(self.small), self.maybe(self.small)
            return f"{tokens}[{low}:{high}:{rng.choice(['', '', 2, -1])}]"
        if roll < 0.2:
            name = self.fresh("t")
            with self.bound_to("text", name):
                return f"[{self.text(1)} for {name} in {tokens} if {self.condition(0)}]"
        return tokens

    def number(self, depth):
        if self.variables["number"] and self.rng.random() < 0.4:
            return self.rng.choice(self.variables["number"])
        text, method = (
            self.text(depth),
            self.rng.choice(["find", "find", "rfind", "index", "count"]),
        )
        return self.pick(
            lambda: f"len({text})",
            lambda: f"len({self.tokens(depth)})",
            lambda: f"{text}.{method}({self.needle()})",
            lambda: f"{text}.{method}({self.needle()}, {self.small()})",
            lambda: f"(len({text}) // 2 - {self.small()})",
            lambda: self.small() if self.kind in ("text", "bytes") else self.field("number"),
        )

    def condition(self, depth=1):
        rng, text = self.rng, self.text(depth)
        if depth > 0 and rng.random() < 0.25:
            first, second = self.condition(depth - 1), self.condition(depth - 1)
            return f"({first} {rng.choice(['and', 'or'])} {second})"
        record = rng.choice(self.variables["record"])
        return rng.choice(["", "", "not "]) + self.pick(
            lambda: text,
            lambda: f"({text} {rng.choice(['==', '!='])} {self.needle()})",
            lambda: f"({text} in ({self.needle()}, {self.needle()}, None))",
            lambda: f"({self.needle()} in {text})",
            lambda: f"{text}.{rng.choice(['startswith', 'endswith'])}({self.needle()})",
            lambda: f"{text}.startswith(({self.needle()}, {self.needle()}))",
            lambda: f"({self.number(depth)} {rng.choice(['<', '>=', '=='])} {self.small()})",
            lambda: self.pick(
                lambda: f"({self.needle()} in {self.tokens(depth)})",
                lambda: f"({text} is None)",
                lambda: f"isinstance({text}, (str, bytes))",
                lambda: f"{text}.isdigit()",
                lambda: f"(0 < {self.number(depth)} < 4)",
                lambda: self.tokens(depth),
                lambda: f"({rng.choice(FIELDS)!r} in {record})" if self.kind == "dict" else record,
                lambda: "(next(ticks) % 2)",
            ),
        )

    def output(self):
        return self.pick(self.text, self.text, self.condition, lambda: self.number(1), self.small)

    def fresh(self, stem):
        return f"{stem}{next(self._ids)}"

    def bound_to(self, sort, *names):
        return _Scope(self, sort, names)

    def helper(self):
        if len(self.helpers) >= 2:
            return "identity"
        name, outer = self.fresh("helper"), self.variables
        self.helpers.append("")
        self.variables = {"record": ["s"], "text": [], "tokens": [], "number": []}
        kind, self.kind = self.kind, "bytes" if self.kind == "bytes" else "text"
        body = f"if {self.condition(0)}:\n        s = {self.text(1)}\n    return {self.text(1)}"
        self.helpers[self.helpers.index("")] = f"def {name}(s):\n    {body}\n"
        self.variables, self.kind = outer, kind
        return name

    def block(self, depth, size=None):
        with self.bound_to("text"):
            count = size or self.rng.choice([1, 1, 2, 3])
            return ["    " + line for _ in range(count) for line in self.statement(depth)]

    def define(self, sort, expression):
        reuse = self.variables[sort] and self.rng.random() < 0.25
        name = self.rng.choice(self.variables[sort]) if reuse else self.fresh(sort)
        self.variables[sort].append(name)
        return [f"{name} = {expression}"]

    def statement(self, depth):
        simple = [
            lambda: [f"yield {self.output()}"],
            lambda: [f"yield {self.output()}"],
            lambda: self.define("text", self.text()),
            lambda: self.define("tokens", self.tokens(1)),
            lambda: self.pick(
                lambda: self.define("number", self.number(1)), self.unpacking, self.state
            ),
        ]
        nested = [self.branch, self.branch, self.loop, lambda d: self.pick(self.skip, self.guarded)]
        if depth > 0 and self.rng.random() < 0.45:
            return self.rng.choice(nested)(depth - 1)
        return self.pick(*simple)

    def unpacking(self):
        tokens, names = self.tokens(1), [self.fresh("part") for _ in range(self.rng.choice([2, 3]))]
        self.variables["text"] += names
        if self.rng.random() < 0.6:
            rest = self.fresh("rest")
            self.variables["tokens"].append(rest)
            names = list(names)
            names.insert(self.rng.randrange(len(names) + 1), f"*{rest}")
        return [f"{', '.join(names)} = {tokens}"]

    def state(self):
        """Statements that carry something to a later record, or change what was read."""
        record = self.rng.choice(self.variables["record"])
        changes = [
            lambda: f"previous = {record}",
            lambda: f"last = {self.text(1)}",
            lambda: f"kept.append({record})",
            lambda: f"kept = {self.rng.choice(['[]', 'kept[-2:]', 'pairs', 'shown'])}",
            lambda: f"pairs.append(({record}, {self.text(1)}))",
            lambda: f"table[{self.pick(self.needle, self.text)}] = {self.text(1)}",
            lambda: f"table.setdefault({self.needle()}, {self.text(1)})",
            lambda: f"yield table.get({self.needle()}, {self.needle()})[:2]",
            lambda: f"buckets[{self.text(1)}].append({record})",
            lambda: f"later.append(lambda: {self.text(1)})",
            lambda: f"{self.tokens(0)}.{self.rng.choice(['pop(0)', 'reverse()'])}",
            lambda: f"yield (last := {self.text(1)}) == {self.needle()}",
        ]
        if self.kind not in ("text", "bytes"):
            changes += [
                lambda: f"{self.field('inner')}['kind'] = {self.needle()}",
                lambda: f"yield {self.field('tags')}.pop()",
                lambda: f"yield len({self.field('tags')}), {self.field('tags')}[0][:2]",
            ]
        if self.kind in ("dict", "data"):
            target = f"{record}['kind']" if self.kind == "dict" else f"{record}.kind"
            changes.append(lambda: f"{target} = {self.needle()}")
        return [self.pick(*changes)]

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.block(depth)]
        return lines + (["else:", *self.block(depth)] if self.rng.random() < 0.5 else [])

    def skip(self):
        return [f"if {self.condition()}:", f"    {self.rng.choice(['continue'] * 4 + ['break'])}"]

    def guarded(self):
        error = self.rng.choice(["IndexError", "(KeyError, ValueError)", "Exception"])
        ending = self.rng.choice([f"except {error}:"] * 3 + ["finally:"])
        return ["try:", *self.block(1), ending, *self.block(0)]

    def loop(self, depth):
        name = self.fresh("token")
        if self.rng.random() < 0.15:
            text = self.text(1)
            with self.bound_to("text", name):
                step = f"    {name} = {name}[{self.rng.choice([3, 9])}:]"
                return [
                    f"{name} = {text}",
                    f"while {name} and next(ticks) < 400:",
                    step,
                    *self.block(depth, 1),
                ]
        tokens = self.tokens(1)
        with self.bound_to("text", name):
            return [f"for {name} in {tokens}:", *self.block(depth)]

    def over_records(self, header, record="v", texts=()):
        """A loop whose body survives errors, so that one odd record does not hide the rest."""
        extra = ["previous"] * (self.rng.random() < 0.2)
        texts = [*texts, *["last"] * (self.rng.random() < 0.2)]
        with self.bound_to("record", *extra, record), self.bound_to("text", *texts):
            body = self.block(2, self.rng.choice([1, 2, 2, 3, 4]))
        handler = ["except Exception as error:", "    yield repr(error)"]
        if self.rng.random() < 0.9:
            body = ["    " + line for line in ["try:", *body, *handler]]
        return [header, *body]

    def records(self):
        with self.bound_to("record", "r"):
            return self.pick(
                *[lambda: "values"] * 12,
                lambda: f"sorted(values, key=lambda r: tolerant(lambda: {self.number(0)}))",
                lambda: (
                    f"[r for r in values if isinstance(r, type(values[0])) and {self.condition(0)}]"
                ),
                lambda: f"filter(lambda r: {self.condition(0)}, values)",
                lambda: "reversed(list(values)[1:])",
            )

    def consumers(self):
        """Returns the source, and the names of the FlatMap functions to chain."""
        setup = ["previous = last = None", "kept, pairs, later = [], [], []", "ticks = count()"]
        setup.append("shown = Shown()")
        setup.append("table, buckets = {}, defaultdict(list)")
        lines = ["key, values = element", *setup]
        lines += self.over_records(f"for v in {self.records()}:")
        body = "\n".join(lines)
        if "kept.append" in body:
            lines += self.over_records("for w in list(kept):", "w")
        if "pairs.append" in body:
            lines += self.over_records("for u, paired in list(pairs):", "u", ["paired"])
        if "buckets[" in body:
            lines += self.over_records("for b in [r for rs in buckets.values() for r in rs]:", "b")
        if "table" in body.partition("defaultdict")[2]:
            lines += self.over_records("for _, stored in list(table.items()):", "v", ["stored"])
        if "later.append" in body:
            lines += ["for call in later:", "    yield tolerant(call)"]
        functions = {"consume": [*lines, "yield shown"]}
        if self.rng.random() < 0.15:
            with self.bound_to("record", "v"):
                passing = [
                    f"    if tolerant(lambda: 1) and {self.condition(0)}:",
                    "        yield key, [v]",
                ]
            first = ["key, values = element", "for v in values:", "  try:", *passing]
            functions = {"select": [*first, "  except Exception:", "    pass"], **functions}
        source = "".join(self.helpers) + "".join(
            f"def {name}(element):\n" + "".join(f"    {line}\n" for line in lines)
            for name, lines in functions.items()
        )
        return "def identity(s):\n    return s\n" + source, list(functions)


class _Scope:
    def __init__(self, program, sort, names):
        self._program, self._sort, self._names = program, sort, names

    def __enter__(self):
        self._saved = self._program.variables
        self._program.variables = {sort: list(names) for sort, names in self._saved.items()}
        self._program.variables[self._sort] += self._names

    def __exit__(self, *error):
        self._program.variables = self._saved


class Shown(list):
    """A list that the analysis knows nothing of."""


def tolerant(compute):
    try:
        return len(repr(compute()))
    except Exception:
        return -1


def load(source, name="generated"):
    """Runs the source as a module that has no file but whose text can be found."""
    file = f"<{name}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {"__name__": name, "tolerant": tolerant, "Shown": Shown, "count": itertools.count}
    namespace |= {"itemgetter": operator.itemgetter, "defaultdict": collections.defaultdict}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def check_seed(seed):
    """Returns how many of the seed's records were shrunk, and how many there were."""
    rng = random.Random(seed)
    kind = rng.choice(["text", "text", "text", "dict", "dict", *KINDS])
    source, names = Program(rng, kind).consumers()
    namespace = load(source)
    records = [random_records.record(rng, kind) for _ in range(40)]
    techniques = Techniques(*(rng.random() < 0.85 for _ in range(4)))
    hint = random_records.CLASSES.get(kind)
    try:
        consumers = [namespace[name] for name in names]
        shrunk = compare(consumers, records, techniques=techniques, value_type=hint).shrunk
    except BaseException as error:
        error.add_note(f"Seed {seed}, on records of kind {kind}:\n{source}")
        raise
    return sum(shrunk), len(shrunk)
