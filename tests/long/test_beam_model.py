"""Many more random pipelines, and the rarer ways of writing one."""

import random
import zlib

import apache_beam as beam
import pytest
from apache_beam.pvalue import AsIter

from tests.beam_model.random_pipelines import check_seed
from tests.support import read_shards, run, run_script

VARIANTS = [[], ["--onyx_policy=push,memory"], ["--onyx_policy=disk"], ["--onyx_cybertron=on"]]


@pytest.mark.parametrize("seed", range(100, 160))
def test_random_pipelines_agree(seed):
    check_seed(seed, *VARIANTS[seed % len(VARIANTS)])


def test_elements_of_hundreds_of_megabytes():
    def make(n):
        return "key", random.Random(n).randbytes(50 << 20) * 5

    def build(p):
        pairs = p | beam.Create([1, 2]) | beam.Map(make)
        grouped = pairs | beam.GroupByKey() | beam.FlatMapTuple(lambda _, vs: map(zlib.crc32, vs))
        shuffled = pairs | beam.Reshuffle() | beam.MapTuple(lambda _, v: zlib.crc32(v))
        read_all = beam.FlatMap(lambda _, s: [zlib.crc32(v) for _, v in s], AsIter(pairs))
        return (grouped, shuffled, p | beam.Impulse() | read_all) | beam.Flatten()

    assert sorted(run(build).elements) == sorted([zlib.crc32(make(n)[1]) for n in (1, 2)] * 3)


def test_the_driver_may_be_a_child_that_multiprocessing_spawned(tmp_path):
    script = """
        import multiprocessing
        import apache_beam as beam

        def double(n):
            return 2 * n

        def main():
            with beam.Pipeline("OnyxRunner") as p:
                p | beam.Create([1, 2]) | beam.Map(double) | beam.io.WriteToText("out")

        if __name__ == "__main__":
            multiprocessing.get_context("spawn").Process(target=main).start()
    """
    done = run_script(tmp_path, script)
    assert sorted(read_shards(tmp_path / "out")) == ["2", "4"], done.stderr


def test_dill_finds_the_scripts_globals_and_reopens_no_file(tmp_path):
    pytest.importorskip("dill", reason="it slows every import of Beam, so it is not installed")
    script = """
        import math, sys
        import apache_beam as beam

        SCALE, unpicklable = 3, (n for n in ())
        log = open("log", "w", buffering=1)
        log.write("kept\\n")

        def scaled(n):
            return math.floor(n * SCALE)

        with beam.Pipeline(argv=sys.argv[1:]) as p:
            p | beam.Create([1, 2]) | beam.Map(lambda n: scaled(n)) | beam.io.WriteToText("out")
    """
    done = run_script(tmp_path, script, "--pickle_library=dill")
    assert sorted(read_shards(tmp_path / "out")) == ["3", "6"], done.stderr
    assert (tmp_path / "log").read_text() == "kept\n"
