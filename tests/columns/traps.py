"""Pipelines whose few odd lines, or whose state, a batch at a time would get wrong."""

import csv
import dataclasses
import json
import math
import re
from contextlib import nullcontext
from datetime import datetime
from typing import NamedTuple

import apache_beam as beam
from apache_beam import CombinePerKey, Filter, FlatMap, Map, MapTuple, ParDo
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsDict, AsList, AsSingleton, TaggedOutput
from apache_beam.transforms import combiners
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from tests.columns.jobs import Case

SUMMED = ("Step", "Fold/Precombine")


def order(n):
    return json.dumps({"shop": f"s{n % 5}", "cents": n % 90, "notes": [n % 3, {"by": "é"}]})


def sale(n):
    return f"s{n % 5};{n % 90};item {n % 4}"


def sentence(n):
    return f"The cat{n % 6} sat, twice"


def count(n):
    return str(n % 40 + 1)


def serial(n):
    return str(n)


def visit(n):
    return f"2024-03-{n % 28 + 1:02}T{n % 24:02}:30:00+00:00 p{n % 3}"


def mapped(function, kind=None):
    if kind:
        return lambda lines: lines | "Step" >> Map(function).with_output_types(kind)
    return lambda lines: lines | "Step" >> Map(function)


def processed(dofn):
    return lambda lines: lines | "Step" >> ParDo(dofn())


def folded(pair, fn):
    return lambda lines: lines | "Step" >> Map(pair) | "Fold" >> CombinePerKey(fn)


def grouped(pair, *hints):
    def steps(lines):
        step = Map(pair).with_output_types(*hints) if hints else Map(pair)
        groups = lines | "Step" >> step | beam.GroupByKey()
        return groups | MapTuple(lambda key, values: (key, sorted(map(ascii, values))))

    return steps


def counted(split):
    return lambda lines: lines | "Step" >> FlatMap(split) | combiners.Count.PerElement()


def shop_and_cents(line):
    shop, cents, _ = line.split(";")
    return shop, int(cents)


def number_of(line):
    return float(line) if "." in line else int(line)


def with_tax(line):
    found = json.loads(line)
    found["cents"] += 7
    found.pop("notes", None)
    return found


class Sale(NamedTuple):
    shop: str
    cents: int | None
    weight: float


beam.coders.registry.register_coder(Sale, beam.coders.RowCoder)


def typed_sale(line):
    shop, cents = shop_and_cents(line)
    return shop, Sale(shop, cents or None, cents)


@dataclasses.dataclass
class Note:
    text: str
    size: int


class Forgiving(beam.DoFn):
    def __init__(self):
        self.sizes = Metrics.distribution("test", "sizes")

    def process(self, line):
        Metrics.counter("test", "lines").inc()
        try:
            yield line[:2]
            self.sizes.update(shop_and_cents(line)[1])
        except ValueError:
            Metrics.counter("test", "broken").inc()
            yield TaggedOutput("broken", line)
        else:
            if line.endswith("3"):
                yield TaggedOutput("third", line)


def by_tag(lines):
    outputs = lines | "Step" >> ParDo(Forgiving()).with_outputs("broken", "third", main="main")
    tags = ("main", "broken", "third")
    return [outputs[t] | t >> Map(lambda one, tag: (tag, one), t) for t in tags] | beam.Flatten()


class Rescaled(beam.DoFn):
    """An odd line changes a setting for all that follow."""

    scale = 1

    def process(self, line):
        if line.startswith("scale"):
            self.scale = int(line[6:])
        else:
            yield int(line) * self.scale


class Renamed(beam.DoFn):
    size = 4

    def setup(self):
        self.names = {str(n): n for n in range(self.size)}

    def process(self, line):
        try:
            yield self.names.get(str(int(line)))
        except ValueError:
            self.rename()

    def rename(self):
        self.names["3"] += 100


class RenamedAmongMany(Renamed):
    size = 200


def add_to(table, key):
    table[key] += 100


class RenamedByHelper(beam.DoFn):
    def process(self, line, names):
        try:
            yield names[str(int(line))]
        except ValueError:
            add_to(names, "3")


def with_table_given(lines):
    return lines | "Step" >> ParDo(RenamedByHelper(), {str(n): n for n in range(200)})


class Numbered(beam.DoFn):
    seen = 0

    def process(self, line):
        self.seen += 1
        yield self.seen, line


class Shared:
    """All the steps of a process see the same one."""

    def __init__(self):
        self.level, self.seen = 0, set()

    def go_up(self):
        self.level += 1


SHARED = Shared()


class Level(beam.DoFn):
    def setup(self):
        SHARED.level = 0

    def process(self, line):
        yield int(line), SHARED.level


def raise_level(pair):
    SHARED.level += pair[0] >= 1000
    return pair


def raise_level_once(pair):
    with nullcontext():  # So that no row runs it on columns.
        if pair[0] == 1200:
            SHARED.go_up()
    return pair


class Unseen(beam.DoFn):
    def setup(self):
        SHARED.seen.clear()

    def process(self, line):
        if int(line) // 2 not in SHARED.seen:
            yield int(line)


def remember(number):
    with nullcontext():
        if number > 1100:
            SHARED.seen.add(number // 2)
    return number


def with_side_inputs(lines):
    pipeline = lines.pipeline
    names = pipeline | "Names" >> beam.Create([("s1", "one"), ("s2", "two")])
    least = pipeline | "Least" >> beam.Create([30])

    def described(line, names, least, every):
        shop, cents = shop_and_cents(line)
        return names.get(shop, "?"), cents > least, cents in every

    return lines | "Step" >> Map(described, AsDict(names), AsSingleton(least), every=AsList(least))


def stamped(line):
    moment, page = line.split()
    return TimestampedValue((page, 1), datetime.fromisoformat(moment).timestamp())


def with_context(pair, window=beam.DoFn.WindowParam, moment=beam.DoFn.TimestampParam):
    return pair, str(window), moment.micros


def windowed(then):
    def steps(lines):
        windows = beam.WindowInto(FixedWindows(7 * 86_400, offset=3600))
        return lines | "Step" >> Map(stamped) | "Window" >> windows | then() | Map(with_context)

    return steps


def by_fields(lines):
    rows = lines | "Step" >> Map(
        lambda line: beam.Row(shop=line[:2], cents=shop_and_cents(line)[1])
    )
    totals = beam.GroupBy("shop").aggregate_field("cents", sum, "total")
    return rows | totals.aggregate_field("cents", max, "most") | Map(tuple)


def joined(lines):
    pairs = lines | "Step" >> Map(shop_and_cents)
    groups = {"all": pairs, "dear": pairs | Filter(lambda pair: pair[1] > 80)} | beam.CoGroupByKey()
    return groups | MapTuple(lambda key, found: (key, sum(found["all"]), sorted(found["dear"])))


def shout(words):
    words.append("!")
    return len(words)


def in_two_branches(lines):
    words = lines | "Step" >> Map(str.split)
    return (words | Map(lambda found: found[0]), words | Map(len)) | beam.Flatten()


def unlowered_reader(found):
    with open(__file__):
        return found["cents"], found.get("gift", "no"), "shop" in found


def unlowered_keeper(found):
    with open(__file__):
        return found["cents"], [len(one) for one in (found,)]


ODD_CENTS = ['{"cents": 2.0}', '{"cents": false}', '{"cents": "2"}', '{"cents": null}']
ODD_CENTS += ['{"cents": -Infinity}', '{"cents": 1, "cents": 3}', '{"cents": 4, "x": "\\udfff"}']
ODD_TEXT = ["", "  Two  gaps ", "a\x1db\u2009c", "Ærø maß", "İΣ", "😀 cat", "x\ty"]
ODD_SALES = ["s1; 5;x", "s1;+5;x", "é;-5;x", f"s2;{2**70};x"]
ODD_VISITS = ["2024-03-05T10:00:00.25+00:00 p1", "2024-03-05T10:00:00+05:30 p1"]
ODD_VISITS += ["1969-12-31T23:59:59+00:00 p2"]


def emitted_twice(line):
    record = {"shop": json.loads(line)["shop"]}
    yield [record]
    yield [record]


def copied_shallowly(line):
    event = json.loads(line)
    for number in range(event["cents"] % 3):
        yield [{**event, "number": number}]


def with_own_part(line):
    event = json.loads(line)
    yield [event, event["notes"][1]]


def sorted_and_kept(line):
    first, second = [len(line)], [3]
    yield [first, sorted([first, second])]


def inner_list_twice(line):
    pairs = [part.split(":") for part in line.split(",")[: len(line) % 2 + 1]]
    yield [pairs[0], pairs[-1]]


SHARING = {
    "inner list twice": inner_list_twice,
    "emitted twice": emitted_twice,
    "held twice": lambda line: [[(words := line.split()), words]],
    "copied shallowly": copied_shallowly,
    "with its own part": with_own_part,
    "sorted and kept": sorted_and_kept,
}


class WithEntry(beam.DoFn):
    def setup(self):
        self.entries = {str(n): {"marks": 0} for n in range(100)}

    def process(self, line):
        entry = self.entries[line]
        yield [entry, entry["marks"]]


def mark_everything(value):
    """Changes each list and dict once for each way that leads to it."""
    with nullcontext():
        for part in list(value.values() if type(value) is dict else value):
            if type(part) in (list, dict):
                mark_everything(part)
        if type(value) is dict:
            value["marks"] = value.get("marks", 0) + 1
        else:
            value.append("mark")
    return ascii(value)


def changed_later(function):
    return lambda lines: lines | "Step" >> FlatMap(function) | Map(mark_everything)


@dataclasses.dataclass
class TwoLists:
    first: list
    second: list


def grouped_and_changed(lines):
    pairs = lines | "Step" >> Map(lambda line: (line, TwoLists(words := line.split(), words)))
    return pairs | beam.GroupByKey() | MapTuple(lambda _, v: [o.first is o.second for o in v])


TRAPS = {
    "json values": Case(order, ODD_CENTS, mapped(lambda line: json.loads(line)["cents"])),
    "json default": Case(
        order, ["{}", *ODD_CENTS], mapped(lambda s: json.loads(s).get("cents", 9))
    ),
    "json changed": Case(order, ['{"z": [], "cents": 1.5}'], mapped(with_tax)),
    "json keys": Case(order, ODD_CENTS[:4], grouped(lambda line: (json.loads(line)["cents"], 0))),
    "json shuffled": Case(
        order, ODD_CENTS[:-1], grouped(lambda line: (len(line) % 3, json.loads(line)))
    ),
    "json read in Python": Case(
        order,
        ['{"gift": null, "cents": 1}', *ODD_CENTS],
        lambda lines: lines | "Step" >> Map(json.loads) | Map(unlowered_reader),
    ),
    "json kept in Python": Case(
        order, ODD_CENTS, lambda lines: mapped(json.loads)(lines) | Map(unlowered_keeper)
    ),
    # Beam would take `Map(int)` for 64 bits, and its runner fails if it samples the last one.
    "numerals": Case(count, ["\t8", "+8", "8_8", "८", "-08", "7" * 25], mapped(int, object)),
    "division": Case(
        count, ["0", "-9"], mapped(lambda s: int(s) and (50 // int(s), -50 % int(s), int(s) / 4))
    ),
    "floats": Case(
        count,
        ["1e17", "3e-5", "1.005", "-0", "inf", "nan"],
        mapped(lambda s: f"{float(s)} {float(s):.2f} {round(float(s), 2)}"),
    ),
    "words": Case(sentence, ODD_TEXT, counted(str.split)),
    "patterns": Case(sentence, ODD_TEXT, counted(lambda line: re.findall(r"\w+", line.lower()))),
    "characters": Case(sentence, ODD_TEXT, mapped(lambda s: (s.upper(), s.find("cat"), s[2:5]))),
    "csv": Case(
        sale, ['a;"b;c";d', "", '"'], mapped(lambda s: next(csv.reader([s], delimiter=";")))
    ),
    "huge sum": Case(count, [str(2**62)] * 4, folded(lambda s: (len(s) > 1, int(s)), sum), SUMMED),
    "mixed sum": Case(count, ["0.5"], folded(lambda s: (s[0], number_of(s)), sum), SUMMED),
    "maximum": Case(count, ["99.5", "-0.0"], folded(lambda s: (s[0], number_of(s)), max), SUMMED),
    "mean": Case(sale, ODD_SALES[:3], folded(shop_and_cents, combiners.MeanCombineFn()), SUMMED),
    "fields": Case(sale, ODD_SALES[:3], by_fields),
    "distinct": Case(count, ["1.5"], lambda lines: mapped(number_of)(lines) | beam.Distinct()),
    "join": Case(sale, ODD_SALES[:3], joined),
    "row coder": Case(sale, ODD_SALES[:3], grouped(typed_sale, tuple[str, Sale])),
    "coercing hint": Case(sale, ODD_SALES[:3], grouped(shop_and_cents, tuple[str, float])),
    "objects": Case(sentence, ODD_TEXT, grouped(lambda line: (line[:8], Note(line, len(line))))),
    "tags": Case(sale, ["s1", "s1;x;3", "s1;1;2;3"], by_tag, ("Step/ParDo(Forgiving)",)),
    "side inputs": Case(sale, ODD_SALES, with_side_inputs),
    "windows": Case(
        visit, ODD_VISITS, windowed(lambda: "Fold" >> CombinePerKey(sum)), (*SUMMED, "Window")
    ),
    "windowed groups": Case(
        visit, ODD_VISITS, windowed(lambda: beam.GroupByKey() | MapTuple(lambda k, v: (k, len(v))))
    ),
    "timestamps": Case(visit, ODD_VISITS, windowed(lambda: Filter(bool))),
    "two branches": Case(sentence, ODD_TEXT[1:], in_two_branches),
    "changed input": Case(sentence, [], lambda lines: mapped(str.split)(lines) | Map(shout)),
    "setting": Case(count, ["scale 3", "scale -1"], processed(Rescaled)),
    "small table": Case(count, ["rename"], processed(Renamed)),
    "large table": Case(count, ["rename"], processed(RenamedAmongMany), ()),
    "table given": Case(count, ["rename"], with_table_given, ()),
    "running count": Case(count, [], processed(Numbered), ()),
    "later step, often": Case(serial, [], lambda s: processed(Level)(s) | Map(raise_level), ()),
    "later step, once": Case(serial, [], lambda s: processed(Level)(s) | Map(raise_level_once), ()),
    "later step, own state": Case(
        count, ["scale 3"], lambda s: processed(Rescaled)(s) | ParDo(Numbered())
    ),
    **{
        f"one object, {name}": Case(order, [], changed_later(function), ())
        for name, function in SHARING.items()
    },
    "table entry": Case(count, [], lambda s: processed(WithEntry)(s) | Map(mark_everything), ()),
    "pickled twice": Case(sale, [], grouped_and_changed, ()),
    "later step, set": Case(serial, [], lambda s: processed(Unseen)(s) | Map(remember), ()),
}

# Each with the error that its one odd line raises. Beam wraps that of `json.loads`.
RAISING = {
    "missing key": (KeyError, TRAPS["json values"]._replace(odd=['{"shop": "s1"}'])),
    "blank line": (RuntimeError, TRAPS["json values"]._replace(odd=[""])),
    "bad unread field": (
        RuntimeError,
        TRAPS["json values"]._replace(odd=['{"cents": 1, "x": 1.}']),
    ),
    "hexadecimal": (ValueError, TRAPS["numerals"]._replace(odd=["0x1f"])),
    "root": (ValueError, Case(count, ["-4"], mapped(lambda line: math.sqrt(int(line))))),
    "zero": (ZeroDivisionError, Case(count, ["0"], mapped(lambda line: 1 / float(line)))),
    "short line": (IndexError, Case(sale, ["s1"], mapped(lambda line: line.split(";")[2]))),
    "dropped later": (
        ValueError,
        Case(
            sale, ["no;x;y"], lambda s: mapped(shop_and_cents)(s) | Filter(lambda p: p[0] != "no")
        ),
    ),
}
