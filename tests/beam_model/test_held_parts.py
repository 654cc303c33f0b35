"""A multimap's group may leave memory only if the step refers to no part of it."""

import enum
import pickle
import types
import uuid
import zoneinfo

import numpy as np
import pandas as pd
import pytest
from google.protobuf import descriptor_pb2

from onyx_beam_runner.engine.held_parts import has_held_part


class Colour(enum.Enum):
    RED = 1


def sharing_a_list():
    tags = [["a"]]
    return {"tags": tags, "same": tags}


def message():
    file = descriptor_pb2.FileDescriptorProto(name="a")
    file.message_type.add(name="b").options.deprecated = True
    return file


RECORDS = [
    ({"tags": ["a"]}, lambda r: r["tags"]),
    (("a", [{"n": 1}]), lambda r: r[1][0]),
    (types.SimpleNamespace(tags=set(), colour=Colour.RED, id=uuid.uuid4()), lambda r: r.tags),
    ({"zone": zoneinfo.ZoneInfo("UTC"), "tags": []}, lambda r: r["tags"]),
    (sharing_a_list(), lambda r: r["same"]),
    (sharing_a_list(), lambda r: r["same"][0]),
    ({"numbers": np.arange(4)}, lambda r: r["numbers"][1:]),
    (pd.Series([1.5, 2.5]), lambda r: r.array[:1]),
    (message(), lambda r: r.message_type),
    (message(), lambda r: r.message_type[0].options),
]


@pytest.mark.parametrize(("record", "part_of"), RECORDS)
def test_a_part_is_found_only_while_it_is_held(record, part_of):
    data = pickle.dumps([record])
    records = pickle.loads(data)
    assert not has_held_part(records, lambda: pickle.loads(data))
    part = part_of(records[0])
    assert has_held_part(records, lambda: pickle.loads(data))
    del part
    assert not has_held_part(records, lambda: pickle.loads(data))
