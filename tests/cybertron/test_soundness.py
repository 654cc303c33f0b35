"""Consumers that a careless analysis would get wrong. `compare` asserts that nothing changes."""

import collections
import dataclasses
import functools
import inspect
import sys
import textwrap
from typing import Any

import apache_beam as beam
import pytest

from cybertron_transforms import Codec, OpaqueReader, Step, plan_edge
from cybertron_transforms.analysis.tracker import MAX_OPTIONS
from cybertron_transforms.wire.marker import DROPPED
from tests.cybertron.harness import GENERIC_CODER, chain, compare

BLOB = "x" * 100


def rows():
    return [
        {"kind": kind, "n": i, "a": f"a{i}{BLOB}", "b": f"b{i}{BLOB}", "inner": {"kind": kind}}
        for i, kind in enumerate("pqqp")
    ]


def other_record_decides(values):
    for left in values:
        for right in values:
            if left["kind"] == "p":
                yield right["a"]


def earlier_record_is_read_later(values):
    previous = None
    for v in values:
        if previous and v["kind"] == "q":
            yield previous["a"]
        previous = v


def loop_variable_outlives_the_loop(values):
    for v in values:
        if v["kind"] == "q":
            break
    yield v["a"]


def closure_sees_a_later_record(values):
    readers = []
    for v in values:
        if v["n"] == 1:
            readers.append(lambda: v["a"])  # noqa: B023
    yield [read() for read in readers]


def closure_made_in_a_comprehension_sees_a_later_record(values):
    for v in values:
        if v["n"] == 1:
            readers = [lambda: v["a"] for _ in "x"]  # noqa: B023
    yield readers[0]()


def stored_key_function_sees_a_later_record(values):
    chosen = None
    settings = dict(key=lambda: chosen["a"])  # noqa: C408
    chosen = values[0]
    yield settings["key"]()


def generator_sees_a_later_column(values):
    column = "a"
    lazily = (v[column] for v in values)
    column = "b"
    yield list(lazily)


def nonlocal_changes_the_column(values):
    column = "a"

    def switch():
        nonlocal column
        column = "b"

    switch()
    yield [v[column] for v in values]


def handler_sees_a_half_done_body(values):
    for v in values:
        column = "kind"
        try:
            column = "a"
            int("no")
            column = "n"
        except ValueError:
            yield v[column]


def context_manager_swallows_the_error(values):
    import contextlib

    for v in values:
        column = "a"
        with contextlib.suppress(ValueError):
            int("no")
            column = "n"
        yield v[column]


def skipped_walrus_leaves_the_old_value(values):
    for v in values:
        column = "a"
        if v["n"] > 1 and (column := "n"):
            pass
        yield v[column]


def nested_field_is_changed_before_the_test(values):
    for v in values:
        v["inner"]["kind"] = "p"
        if v["inner"]["kind"] == "p":
            yield v["a"]


def tokens_are_changed_before_the_test(values):
    for v in values:
        tokens = v["kind"].split(",")
        tokens.insert(0, "p")
        if tokens[0] == "p":
            yield v["a"]


def list_is_changed_before_the_test(values):
    for v in values:
        kinds = [v["kind"]]
        kinds[0] = "p"
        if kinds[0] == "p":
            yield v["a"]


def dict_is_changed_before_the_test(values):
    for v in values:
        settings = {"column": "kind", "kind": v["kind"]}
        settings.update(column="a", kind="p")
        if settings["kind"] == "p":
            yield v[settings["column"]]


def inner_list_is_swapped_for_a_shared_one(values):
    shared = collections.deque()
    lists = [[]]
    lists[0] = shared
    for v in values:
        lists[0].append(v)
    yield [v["a"] for v in shared]


def some_inner_lists_are_shared(values):
    shared = collections.deque()
    in_list, in_dict, by_default = (
        [shared, []],
        {"own": [], "shared": shared},
        collections.defaultdict(list),
    )
    by_default["p"] = shared
    in_list[0].append(values[0])
    in_dict["".join("shared")].append(values[1])
    by_default["p"].append(values[2])
    yield [v["a"] for v in shared]


def tuple_of_another_length_is_spread(values):
    def third(first, second, third=None):
        return third and third["a"]

    for v in values:
        heads = [(v["n"],)]
        heads[0] = (1, 2)
        yield third(*heads[0], v)


def keywords_replace_a_default(values):
    yield [column_of(v, column="b") for v in values]


def column_of(v, column="a"):
    return v[column]


def record_is_in_an_error(values):
    for v in values:
        if v["n"] == 2:
            raise ValueError(v)
    yield None


def ties_compare_the_records(values):
    yield sorted((v["kind"], v) for v in values)[0][0]


def equal_records(values):
    yield [v == values[0] for v in values], values.index(values[2])


def callee_reads_the_callers_frame(values):
    for v in values:  # noqa: B007
        yield peek()


def peek():
    return inspect.currentframe().f_back.f_locals["v"]["a"]


def evaluated_text(values):
    for v in values:  # noqa: B007
        yield eval("v['a']")


def variables_by_name(values):
    for v in values:  # noqa: B007
        yield vars()["v"]["a"]


def an_unread_key_makes_the_record_true(values):
    for v in values:
        yield bool(v), v.get("missing")


def generator_returns_a_record(values):
    def inner():
        yield 1
        return values[0]

    yield (yield from inner())["a"]


def class_body_reads_the_record(values):
    for v in values:

        class Holder:
            text = v["a"]

        yield Holder.text


@pytest.mark.parametrize(
    "consumer",
    [
        other_record_decides,
        earlier_record_is_read_later,
        loop_variable_outlives_the_loop,
        closure_sees_a_later_record,
        closure_made_in_a_comprehension_sees_a_later_record,
        stored_key_function_sees_a_later_record,
        generator_sees_a_later_column,
        nonlocal_changes_the_column,
        handler_sees_a_half_done_body,
        context_manager_swallows_the_error,
        skipped_walrus_leaves_the_old_value,
        nested_field_is_changed_before_the_test,
        tokens_are_changed_before_the_test,
        list_is_changed_before_the_test,
        dict_is_changed_before_the_test,
        inner_list_is_swapped_for_a_shared_one,
        some_inner_lists_are_shared,
        tuple_of_another_length_is_spread,
        keywords_replace_a_default,
        record_is_in_an_error,
        ties_compare_the_records,
        equal_records,
        callee_reads_the_callers_frame,
        evaluated_text,
        variables_by_name,
        an_unread_key_makes_the_record_true,
        generator_returns_a_record,
        class_body_reads_the_record,
    ],
)
def test_the_result_is_unchanged(consumer):
    compare(beam.FlatMapTuple(lambda key, values: consumer(values)), rows())


@dataclasses.dataclass
class Pair:
    first: Any
    second: Any
    blob: str = BLOB

    def pick(self):
        return self.first


class OtherPair(Pair):
    def pick(self):
        return self.second


class Derived(Pair):
    def __setstate__(self, state):
        self.first = state["blob"][:3]


class Shadowed(Pair):
    first = property(lambda self: self.blob[:3], lambda self, value: None)


def test_fields_that_share_an_object_still_share_it():
    def consumer(group):
        for v in group[1]:
            v.first.insert(0, "new")
            yield v.second[0]

    shared = ["old"]
    assert compare(consumer, [Pair(shared, shared), Pair(["a"], ["b"])]).shrunk == [False, True]


def test_a_subclass_with_its_own_method_goes_whole():
    records = [Pair(1, 2), OtherPair(1, 2)]
    assert compare(lambda group: [v.pick() for v in group[1]], records).shrunk == [True, False]


def test_classes_that_compute_their_fields_go_whole():
    records = [Pair(1, 2), Derived(1, 2), Shadowed(1, 2)]
    result = compare(lambda group: [v.first for v in group[1]], records)
    assert result.shrunk == [True, False, False]


def test_the_shadow_does_not_touch_a_defaultdict():
    records = [{"inner": collections.defaultdict(str), "a": BLOB}]
    compare(lambda group: [v["a"] for v in group[1] if v["inner"]["kind"] == ""], records)
    assert records[0]["inner"] == {}


def test_a_partial_and_a_callable_object_are_followed():
    class Reader:
        def __call__(self, v):
            return v["n"]

    for function in (functools.partial(column_of, column="n"), Reader()):
        assert all(compare(beam.Map(function), rows(), grouped=False).shrunk)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports source text as a module of the user's."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def load(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        names.append(name)
        __import__("importlib").invalidate_caches()
        return __import__(name)

    yield load
    for name in names:
        del sys.modules[name]


READS_A_GLOBAL = """
    COLUMN = "n"
    def consume(group):
        return [v[COLUMN] for v in group[1]]
"""


def test_a_module_constant_is_trusted_until_a_worker_finds_another(module):
    settings = module("trusted_settings", READS_A_GLOBAL)
    plan = compare(settings.consume, rows()).plan
    assert plan.guards.failure({}) is None
    settings.COLUMN = "a"
    assert plan.guards.failure({}) == "`trusted_settings.COLUMN` is not what the analysis saw"


@pytest.mark.parametrize("branches", [MAX_OPTIONS - 2, MAX_OPTIONS, MAX_OPTIONS + 2])
def test_a_variable_with_too_many_values_keeps_what_earlier_records_gave_it(module, branches):
    others = "".join(f"\n            elif v['n'] == {-i - 1}: note = {i}" for i in range(branches))
    source = f"""
    def consume(group):
        note = None
        for v in group[1]:
            if v['n'] == 0: note = v['a']{others}
            if v['n'] == 3: yield note
    """
    compare(module("many_branches", source).consume, rows())


def test_a_method_that_setup_replaces_is_not_followed():
    class Consumer(beam.DoFn):
        def setup(self):
            self.extract = lambda v: v["a"]

        def extract(self, v):
            return v["n"]

        def process(self, element):
            return [self.extract(v) for v in element[1]]

    assert not plan_edge(chain(Consumer()), grouped=True).shrinks


def test_source_that_was_edited_after_import_is_not_believed(module, tmp_path):
    settings = module("edited_settings", READS_A_GLOBAL)
    path = tmp_path / "edited_settings.py"
    path.write_text(path.read_text().replace("v[COLUMN]", "v['kind']"))
    plan = plan_edge(chain(settings.consume), grouped=True)
    assert plan.explanation == ("whole record: the source of consume is missing or stale",)


@pytest.mark.parametrize("parameter", ["KeyParam", "WindowedValueParam"])
def test_parameters_that_hold_the_element_keep_it_whole(parameter):
    class Consumer(beam.DoFn):
        def process(self, element, extra=getattr(beam.DoFn, parameter)):  # noqa: B008
            yield extra

    assert not plan_edge(chain(Consumer()), grouped=False).shrinks


def test_a_timestamped_value_stays_whole_for_the_window_function():
    steps = chain(beam.Map(lambda v: beam.window.TimestampedValue(v, 0)), lambda v: [v["n"]])
    assert not plan_edge(steps, grouped=False).shrinks


def test_uses_are_united_over_all_readers_and_tags():
    def route(group):
        for v in group[1]:
            yield beam.pvalue.TaggedOutput("side", v)
            yield v

    outputs = {"side": chain(lambda v: [v["a"]]), None: chain(lambda v: [v["n"]])}
    router = Step("route", chain(route)[0].dofn, outputs=outputs)
    plan = plan_edge([router, *chain(lambda group: [v["kind"] for v in group[1]])], grouped=True)
    codec = Codec(plan, GENERIC_CODER)
    arrived = codec.decode(codec.encode(rows()[0]))
    assert {key for key in arrived if arrived[key] is not DROPPED} == {"a", "n", "kind"}
    assert not plan_edge([router, OpaqueReader("a side input")], grouped=True).shrinks


def test_the_explanation_names_the_line_that_forced_the_whole_record():
    def consumer(group):
        for v in group[1]:
            yield v["n"]
            print(v)

    line = consumer.__code__.co_firstlineno + 3
    plan = plan_edge(chain(consumer), grouped=True)
    assert plan.explanation == (f"whole record: test_soundness.py:{line}: print(v)",)


def test_planning_never_raises():
    class Hostile(beam.DoFn):
        @property
        def process(self):
            raise RuntimeError("no")

    plan = plan_edge([Step("hostile", Hostile())], grouped=True)
    assert not plan.shrinks
    assert "RuntimeError" in str(plan)
