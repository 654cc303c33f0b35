"""Unbounded splittable DoFns: when they run, what holds them back, and how they stop."""

import json
import math
import os
import time
from itertools import pairwise

import apache_beam as beam
import pytest
from apache_beam.runners.runner import PipelineState
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.transforms.window import FixedWindows, TimestampedValue

from onyx_beam_runner.engine.streaming import splits
from tests.support import ONYX, run, wait_for
from tests.support.streams import ESTIMATOR, RANGES, events, lines_under, note, notes


def streaming(*flags):
    return beam.Pipeline(argv=[ONYX, "--streaming", "--onyx_executors=2", *flags])


def test_windows_are_written_while_the_job_runs_and_drain_finishes_the_open_one(tmp_path):
    p = streaming()
    numbers = events(p, pause=0.02, gate=(f"{tmp_path}/never", 13)) | beam.WindowInto(
        FixedWindows(10)
    )
    _ = numbers | beam.Map(str) | beam.io.WriteToText(f"{tmp_path}/out")
    result = p.run()
    wait_for(lambda: len(lines_under(tmp_path / "out")) == 20)
    assert result.state == PipelineState.RUNNING
    assert result.drain() == PipelineState.DONE
    assert sorted(map(int, lines_under(tmp_path / "out"))) == list(range(26))
    assert len(list(tmp_path.iterdir())) == 3


def test_an_endless_impulse_needs_no_flag_and_can_be_cancelled(tmp_path):
    p = beam.Pipeline(argv=[ONYX])
    _ = (
        p
        | PeriodicImpulse(time.time(), fire_interval=0.05)
        | beam.Reshuffle()
        | beam.Map(note, tmp_path / "seen")
    )
    result = p.run()
    wait_for(lambda: len(notes(tmp_path / "seen")) > 2)
    assert result.cancel() == PipelineState.CANCELLED


class Unhurried(beam.DoFn):
    """Keeps its worker's clock from stopping a source before that has asked for a delay."""

    def setup(self):
        assert splits._SHORTEST_SECONDS and splits._BUSY_SHARE
        splits._SHORTEST_SECONDS, splits._BUSY_SHARE = 60, math.inf

    def process(self, element):
        yield element


def test_a_resume_delay_is_honoured(tmp_path):
    def build(p):
        numbers = events(p, 4, splits=1, burst=1, pause=0.3) | beam.ParDo(Unhurried())
        return numbers | beam.Map(note, tmp_path / "seen")

    run(build)
    # The first epoch stops the source after one record, before it can ask for a delay.
    times = [moment for moment, _ in notes(tmp_path / "seen")][1:]
    assert min(later - earlier for earlier, later in pairwise(times)) > 0.25


@pytest.mark.long
def test_a_slow_step_slows_a_source_that_never_defers(tmp_path):
    p = streaming()
    read = events(p, splits=1) | "Read" >> beam.Map(note, tmp_path / "read") | beam.Reshuffle()
    _ = (
        read
        | beam.Map(lambda n: time.sleep(0.02) or n)
        | "Done" >> beam.Map(note, tmp_path / "done")
    )
    result = p.run()
    wait_for(lambda: len(notes(tmp_path / "done")) > 100)
    ahead = len(notes(tmp_path / "read")) - len(notes(tmp_path / "done"))
    result.cancel()
    assert ahead < 600


class Sleeper(beam.DoFn):
    """It emits once, and then goes on claiming without ever emitting or deferring."""

    @beam.DoFn.unbounded_per_element()
    def process(self, _, tracker=RANGES, estimator=ESTIMATOR):
        position = tracker.current_restriction().start
        while tracker.try_claim(position):
            if position == 0:
                yield TimestampedValue(("key", 1), 0)
            estimator.set_watermark(beam.utils.timestamp.Timestamp(position))
            time.sleep(0.005)
            position += 1


def test_a_silent_split_is_stopped_so_that_its_watermark_counts(tmp_path):
    p = streaming()
    pairs = (
        p | beam.Create([(0, 1 << 60)]) | beam.ParDo(Sleeper()) | beam.WindowInto(FixedWindows(10))
    )
    _ = pairs | beam.GroupByKey() | beam.Map(note, tmp_path / "seen")
    result = p.run()
    wait_for(lambda: notes(tmp_path / "seen"))
    result.drain()
    assert [text for _, text in notes(tmp_path / "seen")] == ["('key', [1])"]


class Acknowledging(beam.DoFn):
    def __init__(self, folder):
        self.folder = folder

    @beam.DoFn.unbounded_per_element()
    def process(self, _, finalizer=beam.DoFn.BundleFinalizerParam, tracker=RANGES):
        if tracker.try_claim(position := tracker.current_restriction().start):
            finalizer.register(self.acknowledge)
            yield position
            tracker.defer_remainder(beam.utils.timestamp.Duration(60))

    def acknowledge(self):
        manifest = self.folder / "saved" / "onyx-checkpoint" / "manifest.json"
        note(manifest.exists(), self.folder / "acknowledged")


@pytest.mark.long
def test_finalizers_run_only_after_a_checkpoint_and_an_idle_job_takes_no_turns(tmp_path):
    p = streaming(f"--onyx_checkpoint_dir={tmp_path}/saved", f"--onyx_report={tmp_path}/job.json")
    _ = p | beam.Create([(0, 100)]) | "Source" >> beam.ParDo(Acknowledging(tmp_path))
    result = p.run()
    wait_for(lambda: len(notes(tmp_path / "acknowledged")) == 2)
    checkpoints = result.record.totals()["checkpoints"]
    time.sleep(1.5)
    assert result.record.totals()["checkpoints"] == checkpoints
    result.cancel()
    assert {text for _, text in notes(tmp_path / "acknowledged")} == {"True"}
    stream = json.loads((tmp_path / "job.json").read_text())["stream"]
    assert stream["held_by"].startswith("'Source") and stream["held_by"].endswith("(0, 100) at 2")


def test_bounded_branches_run_beside_a_stream(tmp_path):
    (tmp_path / "names.txt").write_text("zero\none\n")

    def build(p):
        names = p | beam.io.ReadFromText(f"{tmp_path}/names.txt")
        _ = names | beam.Map(str.upper) | beam.io.WriteToText(f"{tmp_path}/upper", num_shards=2)
        lengths = names | beam.Map(len) | beam.CombineGlobally(sum)
        sums = events(p, 6, burst=1) | beam.Map(
            lambda n, extra: n + extra, beam.pvalue.AsSingleton(lengths)
        )
        return (sums, lengths) | beam.Flatten()

    assert sorted(run(build).elements) == [7, *range(7, 13)]
    assert sorted(lines_under(tmp_path / "upper")) == ["ONE", "ZERO"]


def test_an_error_fails_the_job_with_its_step():
    with pytest.raises(ZeroDivisionError, match="Divide"):
        run(
            lambda p: (
                events(p, 50) | beam.Reshuffle() | "Divide" >> beam.Map(lambda n: 1 / (n - 40))
            )
        )


@pytest.mark.long
def test_an_element_that_always_kills_its_worker_ends_the_job():
    with pytest.raises(RuntimeError, match=r"set back 6 times.*SIGKILL"):
        run(lambda p: events(p, 50) | beam.Map(lambda n: n == 40 and os.kill(os.getpid(), 9)))
