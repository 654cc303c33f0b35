"""Protocol buffers and pydantic models as records, and plans for classes that stay whole."""

import json

import apache_beam as beam
import pytest
from google.protobuf import descriptor_pb2, struct_pb2, type_pb2

from tests.cybertron.harness import GENERIC_CODER, compare
from tests.support import run_script

BLOB = "x" * 200


def schema():
    fields = [type_pb2.Field(name=name, number=n, type_url=BLOB) for n, name in enumerate("ab")]
    return type_pb2.Type(name=BLOB, fields=fields, oneofs=["c", "d"])


@pytest.mark.parametrize("coder", [GENERIC_CODER, beam.coders.ProtoCoder(type_pb2.Type)])
def test_a_message_arrives_with_only_the_fields_that_are_read(coder):
    def consumer(group):
        for v in group[1]:
            yield [f.name for f in v.fields if f.number], v.source_context.file_name, v.oneofs

    decoded = compare(consumer, [schema(), type_pb2.Type()], coder=coder).decoded
    fields = [type_pb2.Field(), type_pb2.Field(name="b", number=1)]
    assert decoded[0] == type_pb2.Type(fields=fields, oneofs=["c", "d"])


def test_a_nested_message_class_is_found_again():
    record = descriptor_pb2.DescriptorProto(name=BLOB, reserved_range=[{"start": 1, "end": 2}])
    result = compare(lambda group: [r.end for v in group[1] for r in v.reserved_range], [record])
    assert result.decoded == [descriptor_pb2.DescriptorProto(reserved_range=[{"end": 2}])]


def test_json_that_is_written_again_fits_in_a_string_field():
    record = type_pb2.Type(name=json.dumps({"tags": ["\ud800"], "blob": BLOB}))
    assert compare(lambda v: [json.loads(v.name)["tags"]], [record], grouped=False).shrunk == [True]


@pytest.mark.parametrize(
    "consumer",
    [
        lambda v: [v["cell"].list_value[0]],
        lambda v: [[*v["cell"].list_value]],
        lambda v: [one.number_value for one in v["cell"].list_value.values],
    ],
)
def test_a_list_value_is_one_message_and_no_repeated_field(consumer):
    cell = struct_pb2.Value(list_value={"values": [{"number_value": 1}, {"string_value": "a"}]})
    assert compare(consumer, [{"cell": cell, "blob": BLOB}], grouped=False).shrunk == [True]


def clears_a_oneof(value):
    value.list_value.values.add()
    return [value.string_value == BLOB or value.bool_value]


@pytest.mark.parametrize(
    ("consumer", "record"),
    [
        (lambda v: [v.HasField("source_context")], schema()),
        (lambda v: [v.SerializeToString()], schema()),
        (lambda v: [v.fields["a"].number_value], struct_pb2.Struct(fields={BLOB: {}})),
        (clears_a_oneof, struct_pb2.Value(string_value=BLOB)),
    ],
)
def test_a_message_that_is_read_in_another_way_goes_whole(consumer, record):
    assert compare(consumer, [record], grouped=False).shrunk == [False]


def test_a_pydantic_model_is_pruned_unless_its_own_code_is_used():
    pytest.importorskip("pydantic")
    from benchmarks.cybertron.everyday import Merchant, Payment

    shop = Merchant(name=BLOB, country="KR", website=BLOB)
    record = Payment(payment_id="", cents=5, card_present=True, description=BLOB, merchant=shop)
    result = compare(lambda v: [(v.cents, v.merchant.country)], [record], grouped=False)
    assert (type(result.decoded[0].merchant), result.ratio > 20) == (Merchant, True)
    assert compare(lambda v: [v.merchant.model_dump()], [record], grouped=False).shrunk == [True]
    for whole in (lambda v: [v.model_dump()], lambda v: [v.model_fields_set], lambda v: [*v]):
        assert compare(whole, [record], grouped=False).shrunk == [False]


def test_a_pydantic_property_may_raise_attribute_error():
    pytest.importorskip("pydantic")
    from tests.cybertron.models import Order

    def consumer(order):
        try:
            yield order.city
        except AttributeError as error:
            yield str(error)

    orders = [Order(note=BLOB), Order(note=BLOB, other=1), Order(note=BLOB, city="Seoul")]
    assert compare(consumer, orders, grouped=False, value_type=Order).shrunk == [True, True, False]


class Guarded:
    def __init__(self):
        self.kind, self.blob = "a", BLOB

    def __getstate__(self):
        return vars(self)


def test_no_saving_is_claimed_for_a_class_that_cannot_be_taken_apart():
    plan = compare(lambda v: [v.kind], [Guarded()], grouped=False, value_type=Guarded).plan
    assert plan.explanation == ("whole record: a Guarded cannot be cut to what is read of it",)
    coder = beam.coders.StrUtf8Coder()
    plan = compare(lambda v: [c == "x" for c in v], [BLOB], grouped=False, coder=coder).plan
    assert not plan.shrinks


@pytest.mark.long
def test_a_model_that_the_script_defines_is_loaded_without_a_step_back(tmp_path):
    pytest.importorskip("pydantic")
    script = """
        import sys
        import apache_beam as beam, pydantic
        from onyx_beam_runner.reports.cybertron import edge_savings

        class Note(pydantic.BaseModel):
            n: int
            text: str

        def notes(count):
            return [(n % 8, Note(n=n, text="x" * 300)) for n in range(count)]

        p = beam.Pipeline(argv=sys.argv[1:])
        pairs = p | beam.Create([300], reshuffle=False) | beam.FlatMap(notes)
        pairs | beam.GroupByKey() | beam.MapTuple(lambda _, notes: sum(one.n for one in notes))
        [edge] = edge_savings(p.run().record).values()
        print(edge.records_shrunk, edge.stepped_back)
    """
    done = run_script(tmp_path, script, "--onyx_cybertron=on")
    assert done.stdout == "300 None\n", done.stderr
