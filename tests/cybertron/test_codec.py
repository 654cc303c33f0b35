"""A value arrives as its Beam coder would have delivered it."""

import contextlib
import copy
import enum
import pickle
import threading
from typing import NamedTuple

import apache_beam as beam
import pytest
from apache_beam.coders import coders
from apache_beam.typehints.schemas import named_tuple_to_schema

from cybertron_transforms import Codec, plan_edge
from cybertron_transforms.codec import MAGIC
from cybertron_transforms.wire.marker import DROPPED, Alarm, DroppedFieldError
from tests.cybertron.harness import GENERIC_CODER, chain, compare
from tests.support.versions import BEAM

BLOB = "x" * 100
TEXT = coders.StrUtf8Coder()


class Reading(NamedTuple):
    level: float
    note: str


class Word(enum.StrEnum):
    YES = "yes"


class Shouting(beam.coders.Coder):
    def encode(self, value):
        return pickle.dumps(value)

    def decode(self, encoded):
        return {name: text.upper() for name, text in pickle.loads(encoded).items()}


def first_items(group):
    return [v[0] for v in group[1]]


def test_numbers_are_coerced_as_the_coder_would():
    coder = coders.TupleCoder([coders.FloatCoder(), TEXT])
    result = compare(first_items, [(1, BLOB), [True, BLOB], (2.5, BLOB)], coder=coder)
    assert [repr(v[0]) for v in result.decoded] == ["1.0", "1.0", "2.5"]
    assert all(result.shrunk)


def test_a_condition_is_tested_on_the_coerced_value():
    def consumer(group):
        return [v[1] for v in group[1] if isinstance(v[0], float)]

    compare(consumer, [(1, BLOB)], coder=coders.TupleCoder([coders.FloatCoder(), TEXT]))


def test_a_text_coder_still_turns_an_enum_into_a_string():
    coder = coders.MapCoder(TEXT, TEXT)
    result = compare(lambda g: [v["a"] for v in g[1]], [{"a": Word.YES, "b": BLOB}], coder=coder)
    assert type(result.decoded[0]["a"]) is str


def test_rows_arrive_as_the_schemas_class():
    coder = beam.coders.RowCoder(named_tuple_to_schema(Reading))
    records = [beam.Row(level=1, note=BLOB), Reading(2.0, BLOB)]
    result = compare(lambda group: [v.level for v in group[1]], records, coder=coder)
    assert [type(v) for v in result.decoded] == [type(coder.decode(coder.encode(records[0])))] * 2
    assert all(result.shrunk) == (BEAM >= (2, 74))  # Earlier, each coder has a class of its own.


@pytest.mark.parametrize("coder", [Shouting(), coders.NullableCoder(Shouting())], ids=str)
def test_a_custom_coder_is_left_to_do_its_work(coder):
    result = compare(lambda g: [v["a"] for v in g[1]], [{"a": "quiet", "b": BLOB}], coder=coder)
    assert result.decoded[0]["a"] == "QUIET"
    assert result.plan.explanation == ("whole record: it has a coder of its own, Shouting",)


def test_a_value_that_the_coder_rejects_fails_even_if_the_bad_part_is_unused():
    codec = Codec(plan_edge(chain(first_items), grouped=True), GENERIC_CODER)
    with pytest.raises(TypeError, match="pickle"):
        codec.encode((1, threading.Lock()))


def test_a_whole_record_is_its_beam_encoding_unless_that_looks_shrunk():
    coder = coders.BytesCoder()
    records = [b"", b"ab", MAGIC, MAGIC + b"\xc1", MAGIC + b"abc"]
    result = compare(lambda group: [v[:9] for v in group[1]], records, coder=coder)
    assert result.decoded == records
    assert result.sizes_after == [0, 2, 3, 4, 6]


def test_an_escaped_record_among_shrunk_ones_is_told_apart():
    records = [b"a" + BLOB.encode(), MAGIC, b"b" + BLOB.encode()]
    result = compare(lambda group: [v[:1] for v in group[1]], records, coder=coders.BytesCoder())
    assert result.decoded == [b"a", MAGIC, b"b"]


@pytest.mark.parametrize(
    "touch",
    [
        *(str, repr, bool, len, hash, iter, pickle.dumps),
        *(lambda v: v == 1, lambda v: 1 + v, lambda v: v.split),
    ],
)
def test_touching_a_dropped_field_is_remembered_whatever_is_caught(touch):
    alarm = Alarm()
    with pytest.raises(DroppedFieldError), contextlib.suppress(Exception):
        touch(DROPPED)
    assert "used a field that was dropped" in alarm.reason()
    assert Alarm().reason() is None


def test_a_copy_of_a_record_still_holds_the_marker():
    assert copy.deepcopy({"a": DROPPED})["a"] is copy.copy(DROPPED) is DROPPED


def amounts(group):
    return [v["amount"] for v in group[1]]


@pytest.mark.parametrize("sets", [3, 2000], ids=["in the legend", "more than it holds"])
def test_a_shrunk_dict_keeps_all_its_keys_in_order(sets):
    records = [{f"first {n}": BLOB, "amount": n, "last": BLOB} for n in range(sets)]
    result = compare(amounts, [*records, {"last": BLOB, "amount": 0}])
    assert all(result.shrunk)
    assert [list(v) for v in result.decoded] == [*map(list, records), ["last", "amount"]]
    assert result.decoded[0].get("last") is DROPPED


def test_a_dict_with_keys_that_are_not_strings_goes_whole():
    assert compare(amounts, [{"amount": 1, 1: BLOB}, {"amount": 1, "1": BLOB}]).shrunk == [0, 1]


def test_senders_that_give_different_keys_one_code_are_noticed():
    plan = plan_edge(chain(amounts), grouped=True)
    entries = []
    for n in range(40):
        sender = Codec(plan, GENERIC_CODER, code_bytes=1)
        sender.encode({"amount": 1, f"key {n}": BLOB})
        entries += sender.legend.entries
    assert "same code" in Codec(plan, GENERIC_CODER).legend.learn(entries)
