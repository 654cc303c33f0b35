"""Seeded random pipelines whose output and metrics depend on neither order nor bundles.

Every collection holds `(key, value)` pairs. Each step that sees several values at once reduces
them to a digest that ignores their order.
"""

import dataclasses
import enum
import random
import zlib
from collections import Counter
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsDict, AsIter, AsList, AsMultiMap, AsSingleton, TaggedOutput
from apache_beam.transforms import combiners, userstate, window
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import TimestampCombiner, TimestampedValue
from apache_beam.utils.windowed_value import WindowedValue

from tests.support import REFERENCE, run
from tests.support.groups import is_lazy
from tests.support.job_records import compiled_steps

PAIR = tuple[Any, Any]


class Point(NamedTuple):
    x: int
    y: str


@dataclasses.dataclass(frozen=True)
class Tag:
    name: str


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


KEYS = ["a", "b", "", "é\x00", b"a", 7, -3, 2**70, 2.5, None, ("a", 1), (), ("a", ("b", None))]
KEYS += [Point(1, "p"), Point(2, "p"), Tag("t"), Colour.RED, Colour.BLUE]
# Python's equality and Beam's encoding disagree about these.
TWIN_KEYS = [1, 1.0, True, 0, 0.0, -0.0, False, float("nan"), [1], (1,), (1.0,), {"k": 1}]
VALUES = [0, 1, -5, 2**64, 1.5, -0.0, float("inf"), True, None, "", "x\n", b"\xff", 3 - 4j]
VALUES += [(), (1, [2]), [], [None], {"a": {"b": 1}}, {1: 2}, bytearray(b"z"), frozenset([3])]
VALUES += [Point(0, ""), Tag("v"), Colour.RED, beam.Row(a=1, b="r"), "long" * 300]


def number(*values):
    return zlib.crc32(repr(values).encode())


def digest(values):
    return number(sorted(map(repr, values)))


def pick(options, *values):
    return options[number(*values) % len(options)]


def measured(n):
    Metrics.counter("random", "calls").inc()
    Metrics.distribution("random", "numbers").update(n % 100)
    return n


def annotate(key, rows):
    """Changes a group's records in several ways, and then reads them again."""
    kept = min(rows, key=lambda row: row["shown"])["notes"]
    for row in rows:
        row["share"] = len(rows)
    for index in range(len(rows)):
        rows[index]["notes"].append(number(rows[index]["shown"]))
    kept.append("least")
    Metrics.counter("lazy", "groups").inc(is_lazy(rows))
    return key, digest((row["shown"], row["share"], row["notes"]) for row in rows)


class Digest(beam.CombineFn):
    def create_accumulator(self):
        return []

    def add_input(self, accumulator, value):
        accumulator.append(repr(value))
        return accumulator

    def merge_accumulators(self, accumulators):
        return [shown for accumulator in accumulators for shown in accumulator]

    def extract_output(self, accumulator):
        return digest(accumulator)


class Repeat(beam.DoFn):
    def setup(self):
        self.most = 3

    def process(self, pair, salt):
        for copy in range(measured(number(pair, salt)) % self.most):
            yield pair[0], pick(VALUES, pair, copy)


class Maybe(beam.DoFn):
    def process(self, pair):
        return [pair] if number(pair) % 4 else None


class Reify(beam.DoFn):
    def process(self, pair, time=beam.DoFn.TimestampParam, w=beam.DoFn.WindowParam):
        yield pair[0], measured(number(pair, time.micros // 1000, w))


class Summarise(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.StrUtf8Coder())
    TOTAL = userstate.CombiningValueStateSpec("total", sum)
    LATEST = userstate.ReadModifyWriteStateSpec("latest", beam.coders.VarIntCoder())
    DUE = userstate.TimerSpec("due", TimeDomain.WATERMARK)

    def process(
        self,
        pair,
        time=beam.DoFn.TimestampParam,
        seen=beam.DoFn.StateParam(SEEN),
        total=beam.DoFn.StateParam(TOTAL),
        latest=beam.DoFn.StateParam(LATEST),
        due=beam.DoFn.TimerParam(DUE),
    ):
        seen.add(repr(pair[1]))
        total.add(1)
        latest.write(max(latest.read() or 0, time.micros // 1_000_000))
        due.set(latest.read())
        yield pair

    @userstate.on_timer(DUE)
    def report(
        self,
        key=beam.DoFn.KeyParam,
        seen=beam.DoFn.StateParam(SEEN),
        total=beam.DoFn.StateParam(TOTAL),
    ):
        yield key, (digest(seen.read()), total.read())


@beam.ptransform_fn
def summarise_by_grouping(pairs):
    """`Summarise` without state, for FnApiRunner, which loses timers and repeats side inputs."""

    def timed(pair, time=beam.DoFn.TimestampParam):
        return pair[0], (repr(pair[1]), time.micros // 1_000_000)

    def report(group, w=beam.DoFn.WindowParam):
        shown, times = zip(*group[1], strict=True)
        return WindowedValue((group[0], (digest(shown), len(shown))), max(0, *times), [w])

    groups = pairs | beam.Map(timed).with_output_types(PAIR) | beam.GroupByKey()
    each = pairs | beam.Map(lambda pair, w=beam.DoFn.WindowParam: pair).with_output_types(Any)
    return (each, groups | beam.Map(report)) | beam.Flatten()


def observe(
    pair, name, time=beam.DoFn.TimestampParam, w=beam.DoFn.WindowParam, pane=beam.DoFn.PaneInfoParam
):
    # Beam rounds timestamps to milliseconds wherever it happens to cut a stage.
    return name, repr(pair), time.micros // 1000, repr(w), repr(pane)


class RandomPipeline:
    """With `is_reference`, it avoids the places where FnApiRunner departs from the model."""

    def __init__(self, seed, is_reference, has_large_groups=False):
        self.has_large_groups = has_large_groups
        self.random = random.Random(seed)
        has_twins = self.random.random() < 0.5
        self.keys = self.random.sample(KEYS, 4) + self.random.sample(TWIN_KEYS, 6 * has_twins)
        self.is_reference, self.avoids_equality = is_reference, is_reference and has_twins
        self.labels = 0

    def __call__(self, pipeline):
        self.made = [self.source(pipeline) for _ in range(self.random.randint(1, 2))]
        steps = [self.plain] * 5 + [self.window] * 2 + [self.group, self.combine] * 2
        steps += [self.tagged, self.side_input, self.side_input, self.flatten, self.join]
        steps += [self.stateful, self.reshuffle, self.rows, self.combine_globally, self.reify]
        unread = list(self.made)
        for _ in range(self.random.randint(5, 12)):
            pairs = self.made[-1] if self.random.random() < 0.75 else self.random.choice(self.made)
            outputs = self.random.choice(steps)(pairs)
            self.made += outputs
            unread = [found for found in unread if found is not pairs] + outputs
        if self.has_large_groups:
            unread += [
                self.changed(pairs) for pairs in (self.made[0], *self.random.sample(self.made, 2))
            ]
        seen = [self.observed(pairs) for pairs in unread]
        return seen | beam.Flatten()

    def apply(self, source, *transforms):
        for transform in transforms:
            self.labels += 1
            source = source | f"{self.labels} {type(transform).__name__}" >> transform
        return source

    def pairs(self, source, *transforms):
        """Leaves the last transform untyped, so that no hint coerces an odd key."""
        *others, last = transforms
        return self.apply(source, *others, last.with_output_types(PAIR))

    def observed(self, pairs):
        seen = beam.Map(observe, pairs.producer.full_label + str(pairs.tag))
        return self.apply(pairs, seen, beam.WindowInto(window.GlobalWindows()))

    def source(self, pipeline):
        keys, salt = self.keys, self.random.random()
        return self.pairs(
            pipeline,
            beam.Create(range(self.random.choice([1, 12, 40, 40, 150]))),
            beam.Map(
                lambda n: TimestampedValue(
                    (pick(keys, n, salt), pick(VALUES, salt, n)), number(n, n, salt) % 60
                )
            ),
        )

    def plain(self, pairs):
        keys, salt = self.keys, self.random.random()
        options = [
            beam.Map(lambda pair: (pair[0], pick(VALUES, measured(number(pair))))),
            beam.Map(lambda pair, a, b: (pick(keys, pair, a, b), pair[1]), 1, b=salt),
            beam.MapTuple(lambda key, value: (key, [value, salt])),
            beam.Filter(lambda pair: measured(number(pair, salt)) % 5),
            beam.FlatMap(lambda pair: [pair] * (number(pair, salt) % 3)),
            beam.FlatMapTuple(lambda key, value: iter([(key, value), (keys[0], key)])),
            beam.ParDo(Repeat(), salt),
            beam.ParDo(Maybe()),
            beam.Map(lambda pair: TimestampedValue(pair, number(pair, salt) % 60)),
        ]
        return [self.pairs(pairs, self.random.choice(options))]

    def reify(self, pairs):
        timed = beam.Map(lambda pair, t=beam.DoFn.TimestampParam: (pair[0], t.micros // 1000))
        return [self.pairs(pairs, self.random.choice([beam.ParDo(Reify()), timed]))]

    def tagged(self, pairs):
        def route(pair):
            n = measured(number(pair))
            yield [pair, TaggedOutput("odd", pair), TaggedOutput("unread", pair)][n % 3]
            if n % 5 == 0:
                yield TaggedOutput("odd", TimestampedValue(pair, n % 60))

        split = self.apply(pairs, beam.FlatMap(route).with_outputs("odd", "unread", main="rest"))
        return [self.pairs(part, beam.Map(lambda pair: pair)) for part in (split.odd, split.rest)]

    def window(self, pairs):
        windows = [window.FixedWindows(20), window.FixedWindows(7, offset=2), window.Sessions(4)]
        windows += [window.SlidingWindows(20, 10), window.Sessions(9), window.GlobalWindows()]
        stamps = [None, TimestampCombiner.OUTPUT_AT_EARLIEST, TimestampCombiner.OUTPUT_AT_LATEST]
        into = beam.WindowInto(
            self.random.choice(windows), timestamp_combiner=self.random.choice(stamps)
        )
        # A group in the global window has left the times that make windows interesting.
        early = beam.Map(lambda pair: TimestampedValue(pair, number(pair) % 60))
        return [self.apply(self.pairs(pairs, early) if self.random.random() < 0.6 else pairs, into)]

    def group(self, pairs):
        reduce = beam.MapTuple(lambda key, values: (key, measured(digest(values))))
        return [self.pairs(pairs, beam.GroupByKey(), reduce)]

    def changed(self, pairs):
        """Groups records that are padded until some groups outgrow a small budget."""
        padded = beam.Map(
            lambda pair: (
                number(pair) % 2,
                {"shown": repr(pair), "notes": [], "pad": "x" * 300_000},
            )
        )
        return self.pairs(self.pairs(pairs, padded), beam.GroupByKey(), beam.MapTuple(annotate))

    def combine(self, pairs):
        on_numbers = [sum, min, max, combiners.MeanCombineFn(), combiners.TopCombineFn(2)]
        on_numbers.append(combiners.SingleInputTupleCombineFn(sum, max))
        fn = self.random.choice([*on_numbers, Digest(), Digest(), combiners.CountCombineFn()])
        if fn in on_numbers:
            # Sums of quarters are exact in any order.
            scale = self.random.choice([1, 0.25, 2**62])
            pairs = self.pairs(pairs, beam.MapTuple(lambda k, v: (k, number(v) % 9 * scale)))
        combine = beam.CombinePerKey(fn)
        if self.avoids_equality:
            combine = beam.GroupByKey() | beam.CombineValues(fn)
        return [self.pairs(pairs, combine, beam.Map(lambda pair: (pair[0], pair[1])))]

    def combine_globally(self, pairs):
        combine = beam.CombineGlobally(Digest())
        if not pairs.windowing.is_default():
            combine = combine.without_defaults()
        return [self.pairs(pairs, combine, beam.Map(lambda found: ("all", found)))]

    def rows(self, pairs):
        rows = beam.Map(lambda pair: beam.Row(a=int(number(pair) % 3), b=str(repr(pair[0]))))
        options = [
            beam.GroupBy("a", "b").aggregate_field("a", sum, "total"),
            beam.GroupBy(odd=lambda row: row.a % 2, name="b").aggregate_field("a", max, "most"),
            beam.GroupBy("a", "b") | beam.MapTuple(lambda key, rows: (key, len(rows))),
        ]
        shown = beam.Map(lambda row: (len(repr(tuple(row)[-1])), number(_fields(row))))
        return [self.pairs(pairs, rows, self.random.choice(options), shown)]

    def reshuffle(self, pairs):
        return [self.pairs(pairs, beam.Reshuffle(), beam.Map(lambda pair: pair))]

    def stateful(self, pairs):
        if pairs.windowing.windowfn.is_merging():
            return self.plain(pairs)
        summarise = summarise_by_grouping() if self.is_reference else beam.ParDo(Summarise())
        keyed = self.pairs(pairs, beam.Map(lambda pair: pair))
        return [self.pairs(keyed, summarise, beam.Map(lambda pair: pair))]

    def alike(self, pairs):
        return self.random.choice([c for c in self.made if c.windowing == pairs.windowing])

    def flatten(self, pairs):
        others = [self.alike(pairs) for _ in range(self.random.randint(1, 3))]
        return [self.pairs((pairs, *others), beam.Flatten(), beam.Map(lambda pair: pair))]

    def join(self, pairs):
        reduce = beam.MapTuple(lambda key, both: (key, (digest(both[0]), digest(both[1]))))
        return [self.pairs((pairs, self.alike(pairs)), beam.CoGroupByKey(), reduce)]

    def side_input(self, pairs):
        is_global = isinstance(pairs.windowing.windowfn, window.GlobalWindows)
        kinds = window.GlobalWindows if is_global else window.GlobalWindows | window.FixedWindows
        side = self.random.choice([c for c in self.made if isinstance(c.windowing.windowfn, kinds)])
        view = self.random.choice([AsIter, AsList, AsDict, AsMultiMap, AsSingleton])
        if view is AsSingleton:
            total = self.apply(side, beam.CombineGlobally(Digest()).without_defaults())
            use = beam.Map(lambda pair, s: (pair[0], s), s=AsSingleton(total, default_value=-1))
        elif view is AsDict:
            names = self.apply(side, beam.Map(lambda pair: repr(pair[0])))
            counts = AsDict(self.apply(names, combiners.Count.PerElement()))
            use = beam.Map(lambda pair, s: (pair[0], s.get(repr(pair[0]))), counts)
        elif view is AsMultiMap:
            show = repr if self.avoids_equality else lambda key: key
            keyed = self.pairs(side, beam.MapTuple(lambda key, value: (show(key), value)))
            use = beam.Map(lambda pair, s: (pair[0], digest(s[show(pair[0])])), AsMultiMap(keyed))
        else:
            use = beam.FlatMap(lambda pair, s: [(pair[0], measured(digest(s)))], view(side))
        return [self.pairs(pairs, use)]


def _fields(value):
    return [_fields(v) for v in value] if isinstance(value, tuple) else value


def outcome(finished):
    """How often each element came out, and the value of each metric."""
    found = finished.result.metrics().query()
    return dict(Counter(finished.elements)) | {
        (metric.key.step, metric.key.metric.name): metric.committed
        for kind in ("counters", "distributions")
        for metric in found[kind]
    }


def check_seed(seed, *flags):
    expected = outcome(run(RandomPipeline(seed, is_reference=True), runner=REFERENCE))
    compiled = run(RandomPipeline(seed, is_reference=False), *flags)
    interpreted = run(RandomPipeline(seed, is_reference=False), "--onyx_policy=interpret")
    assert compiled_steps(compiled.result) and not compiled_steps(interpreted.result)
    for name, found in (("interpreted", outcome(interpreted)), ("compiled", outcome(compiled))):
        differences = [
            f"{key}: {found.get(key)} {name}, {expected.get(key)} on FnApiRunner"
            for key in sorted({*found, *expected}, key=str)
            if found.get(key) != expected.get(key)
        ]
        assert not differences, "\n".join(differences[:10])


def check_budgets(seed):
    def at_budget(*flags):
        pipeline = RandomPipeline(seed, is_reference=False, has_large_groups=True)
        found = outcome(run(pipeline, "--onyx_cybertron=off", *flags))
        counters = [key for key in found if key[1:] == ("groups",)]
        return sum(found.pop(key) for key in counters), found

    lazy_when_tiny, tiny = at_budget("--onyx_memory=1M")
    lazy_by_default, default = at_budget()
    assert tiny == default
    assert lazy_when_tiny > lazy_by_default
