"""A pytest plugin that gives tests written for Beam's local runners another runner.

BEAM_RUNNER names it ("reference" is Beam's DirectRunner without Prism) and BEAM_ARGS adds flags.
SUITE_ONLY names a file of the test ids to keep. SUITE_RESULTS receives a line for each test: its
id, its outcome, and how many pipelines it ran on the runner.
"""

import os
import shlex
import sys
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.direct.direct_runner import SwitchingDirectRunner
from apache_beam.runners.portability import prism_runner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import create_runner

RUNNER = os.environ.get("BEAM_RUNNER", "OnyxRunner")
FLAGS = shlex.split(os.environ.get("BEAM_ARGS", ""))
_pipelines_run = 0


def _no_prism(*_):
    raise RuntimeError("Prism is a download, and the suite runs offline.")


def _wants_any_runner(pipeline, caller):
    if caller == "__ror__":  # `[1, 2] | transform` reads its result from this process's memory.
        return False
    # Only FnApiRunnerTest asks for FnApiRunner as a stand-in for any runner.
    is_stand_in = caller == "create_pipeline" and type(pipeline.runner) is FnApiRunner
    return is_stand_in or type(pipeline.runner) is SwitchingDirectRunner


def pytest_configure():
    build, run = beam.Pipeline.__init__, beam.Pipeline.run

    def swapped_build(self, *args, **kwargs):
        build(self, *args, **kwargs)
        if not _wants_any_runner(self, sys._getframe(1).f_code.co_name):
            return
        if RUNNER != "reference":
            self.runner = create_runner(RUNNER)
            extra = PipelineOptions(FLAGS).get_all_options(drop_default=True)
            self._options._all_options.update(extra)
        self.runner.is_under_test = True

    def counted_run(self, *args, **kwargs):
        global _pipelines_run
        _pipelines_run += getattr(self.runner, "is_under_test", False)
        return run(self, *args, **kwargs)

    beam.Pipeline.__init__, beam.Pipeline.run = swapped_build, counted_run
    prism_runner.PrismRunner.run_pipeline = _no_prism


def _test_id(item):
    return f"{item.module.__name__}::{item.nodeid.split('::', 1)[1]}"


def pytest_collection_modifyitems(items):
    if only := os.environ.get("SUITE_ONLY"):
        wanted = set(Path(only).read_text().splitlines())
        for item in items:
            _record(item, "collected")
        items[:] = [item for item in items if _test_id(item) in wanted]


def _record(item, outcome):
    with open(os.environ["SUITE_RESULTS"], "a") as results:
        results.write(f"{_test_id(item)}\t{outcome}\t{_pipelines_run}\n")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    global _pipelines_run
    report = yield
    if call.when == "setup":
        _pipelines_run = 0
    elif call.when == "call":
        _record(item, report.outcome)
    return report
