"""Running a pipeline in the test's process and collecting its output."""

import pickle
import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import apache_beam as beam

ONYX = "--runner=OnyxRunner"
REFERENCE = "--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner"


class _Save(beam.DoFn):
    """Saves each bundle, and passes on its file's name: only committed bundles are read."""

    def __init__(self, folder):
        self.folder = folder

    def start_bundle(self):
        self.pickled = []

    def process(self, element):
        self.pickled.append(pickle.dumps(element))

    def finish_bundle(self):
        name = uuid.uuid4().hex
        Path(self.folder, name).write_bytes(pickle.dumps(self.pickled))
        yield beam.window.GlobalWindows.windowed_value(name)


class Run(NamedTuple):
    elements: list[Any]
    result: Any

    @property
    def totals(self):
        return self.result.record.totals()


def run(build, *flags, runner=ONYX):
    """Runs `build(pipeline)`, with two executors unless told otherwise, and returns its output."""
    with tempfile.TemporaryDirectory() as folder:
        pipeline = beam.Pipeline(argv=[runner, *["--onyx_executors=2"] * (runner == ONYX), *flags])
        index = Path(folder, "index")
        names = (
            build(pipeline)
            | "Collect/Rewindow" >> beam.WindowInto(beam.window.GlobalWindows())
            | "Collect/Save" >> beam.ParDo(_Save(folder))
        )
        _ = (
            pipeline
            | "Collect/Once" >> beam.Impulse()
            | "Collect/Index"
            >> beam.Map(
                lambda _, found: index.write_text(" ".join(found)), beam.pvalue.AsList(names)
            )
        )
        result = pipeline.run()
        bundles = [pickle.loads(Path(folder, n).read_bytes()) for n in index.read_text().split()]
        return Run([pickle.loads(element) for bundle in bundles for element in bundle], result)
