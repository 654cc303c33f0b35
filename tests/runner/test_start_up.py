"""A short job waits for no import that it could do without."""

from tests.support import run_script

JOB = """
import sys
import apache_beam as beam

class Last(beam.DoFn):
    def process(self, pair):
        yield str(pair)

    def teardown(self):
        names = list(sys.modules)
        late = names[names.index("onyx_beam_runner.engine.preload") + 1 :]
        print("worker:", [name for name in late if name.startswith(("onyx_", "cybertron_"))])

with beam.Pipeline(argv=sys.argv[1:]) as p:
    counts = p | beam.Create([("a", 1), ("b", 2), ("a", 3)]) | beam.CombinePerKey(sum)
    counts | beam.ParDo(Last()) | beam.io.WriteToText("out")
print("driver:", [name for name in sys.modules if name.startswith("onyx_beam_runner.engine.steps")])
"""


def test_the_driver_imports_no_steps_and_a_worker_finds_all_imported(tmp_path):
    done = run_script(tmp_path, JOB)
    assert set(done.stdout.splitlines()) == {"worker: []", "driver: []"}, done.stderr
