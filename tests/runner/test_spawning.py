"""Where fork is unsafe or absent, processes are spawned."""

import os

from tests.support import read_shards, run_script

JOB = """
    import sys
    from typing import NamedTuple
    import apache_beam as beam

    class Key(NamedTuple):
        parity: int

    def describe(key, total):
        return f"{key} {total} {open('/proc/self/cmdline').read().count('fork_server')}"

    with beam.Pipeline(argv=sys.argv[1:]) as p:
        pairs = p | beam.Create(range(100)) | beam.Map(lambda n: (Key(n % 2), n))
        pairs | beam.CombinePerKey(sum) | beam.MapTuple(describe) | beam.io.WriteToText("out")
"""


def test_spawned_workers_give_the_same_answer(tmp_path):
    env = {**os.environ, "ONYX_START_METHOD": "spawn"}
    done = run_script(tmp_path, JOB, "--onyx_executors=2", env=env)
    assert done.returncode == 0, done.stderr
    assert sorted(read_shards(tmp_path / "out")) == ["Key(parity=0) 2450 0", "Key(parity=1) 2500 0"]
