"""Control messages are compressed where they may cross between sites."""

import pickle
import random

import apache_beam as beam
import pytest

from onyx_runtime.transport.grpc_environment import GrpcEnvironment
from onyx_runtime.transport.shrinking import shrunk, unshrunk
from tests.support import run
from tests.support.policies import executors


@pytest.mark.parametrize(
    ("message", "shrinks"),
    [(bytes(100), False), (bytes(5000), True), (random.Random(0).randbytes(5000), False)],
    ids=["short", "repetitive", "random"],
)
def test_a_message_is_compressed_only_if_that_is_worth_it(message, shrinks):
    pickled = pickle.dumps(message)
    assert (shrunk(pickled) != pickled) == shrinks
    assert unshrunk(shrunk(pickled)) == pickled


@pytest.mark.parametrize("has_sites", [True, False])
def test_a_job_over_sites_compresses_them_both_ways(tmp_path, monkeypatch, has_sites):
    compressed, call = set(), GrpcEnvironment.call

    def noted(way, messages):
        for message in messages:
            if unshrunk(message) != message:
                compressed.add(way)
            yield message

    def noted_call(network, address, handler, requests):
        return noted("replies", call(network, address, handler, noted("orders", requests)))

    monkeypatch.setattr(GrpcEnvironment, "call", noted_call)
    flags = [executors(tmp_path, {"site": "east"}, {"site": "west"})] * has_sites
    found = run(lambda p: p | beam.Create([(1, 2)]) | beam.CombinePerKey(sum), *flags)
    assert found.elements == [(1, 2)]
    assert compressed == ({"orders", "replies"} if has_sites else set())
