"""What progress measures, and how it is laid out."""

import io
import re
import sys
import time

import apache_beam as beam
import pytest

from onyx_beam_runner.reports.progress import watcher
from onyx_beam_runner.reports.progress.bars import frame
from onyx_beam_runner.reports.progress.status import JobStatus, Meter, StageStatus
from onyx_runtime.protocol.messages import StepWork, TaskReport
from tests.reports.jobs import ODD_NAME, Story, map_and_group
from tests.support import ONYX, run, wait_for


def plain(lines):
    return [re.sub(r"\x1b\[\d+m", "", line) for line in lines]


def test_a_stage_shows_its_figures_and_time_left():
    story = Story(map_and_group)
    story.size(1, [1_000_000] * 4)
    story.finish(story.launch(1, 0, on=0, at=10), at=20, records=3000, spilled_bytes=5000)
    story.launch(1, 1, on=1, at=10)
    story.lose(1, at=12)
    running = story.record.attempts[story.launch(1, 1, on=0, at=20, number=1)]
    first = story.record.plan.stages[1].vertices[0].id
    running.report = TaskReport({first: StepWork(1500, 5)}, fraction=0.5)
    story.time = 25

    status = Meter(story.record, story.names).status()

    assert status.headline() == (
        "25 s, 0 of 2 stages done, 1 executor, 1 executor lost, 1 retry, 5.0 kB spilled"
    )
    assert status.stages[1].cells() == {
        "percent": "37%",
        "tasks": "1/4 tasks",
        "records": "4.5k records",
        "bytes": "1.5 MB",
        "rate": "300/s",
        "time": "25 s left",
        "spills": "5.0 kB spilled",
        "retries": "1 retry",
    }


@pytest.mark.parametrize("width", [39, 79, 119, 199])
def test_bars_fit_the_terminal_and_keep_the_slow_step_in_view(width):
    steps = {"Read the orders": 1, "解析する" * 3: 1, "Slow": 9, "Format every line": 0, "Write": 0}
    running = StageStatus(steps, False, 8, 3, 2, 0.4, 10**7, 10**9, 75.0, 112.0, 10**8, 2)
    waiting = [StageStatus({f"Later {n}": 0}, False) for n in range(40)]

    lines = plain(frame(JobStatus([*waiting, running], 75.0, 2, 0, 10**8), width, height=10))

    assert len(lines) <= 10
    assert max(len(line) + sum(c > "⺀" for c in line) for line in lines) <= width
    assert any("Slow" in line and "40%" in line for line in lines)
    if width > 70:
        assert all(cell in "".join(lines) for cell in running.cells().values())


def stopping_at(folder, stop):
    def stop_once_there(record):
        if str(record[0] if isinstance(record, tuple) else record) == stop:
            while not (folder / "go").exists():
                time.sleep(0.02)

    return beam.Map(stop_once_there)


@pytest.mark.parametrize("source", ["text", "elements"])
def test_a_task_says_how_far_it_is_within_one_batch(tmp_path, source):
    lines = [f"{n:04}" for n in range(1000)]
    (tmp_path / "in").write_text("\n".join(lines))
    flags = [ONYX, "--onyx_executors=1", "--no_wait_until_finish"]
    p = beam.Pipeline(argv=flags)
    start = beam.io.ReadFromText(str(tmp_path / "in")) if source == "text" else beam.Create(lines)
    _ = p | "Start" >> start | "Stop" >> stopping_at(tmp_path, "0060")
    result = p.run()

    def latest_report_is_of_the_stop():
        for attempt in result.record.attempts_by_stage()[-1]:
            records = max((work.records for work in attempt.report.steps.values()), default=0)
            if attempt.end is None and records == 61:
                return attempt.report
        return None

    try:
        report = wait_for(latest_report_is_of_the_stop)
    finally:
        (tmp_path / "go").touch()
        result.wait_until_finish()
    tasks = len(result.record.attempts_by_stage()[-1])
    assert report.fraction == pytest.approx(60 / 1000 * tasks, rel=0.15)


def test_off_a_terminal_progress_is_plain_lines_on_stderr(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    p = beam.Pipeline(argv=[ONYX, "--onyx_progress=on", "--no_wait_until_finish"])
    _ = p | "Start" >> beam.Create([1]) | ODD_NAME >> stopping_at(tmp_path, "1")
    result = p.run()
    try:
        wait_for(lambda: "<img" in stderr.getvalue())
    finally:
        (tmp_path / "go").touch()
        result.wait_until_finish()

    lines = stderr.getvalue().splitlines()
    assert all(line.startswith("Onyx: ") and line.isprintable() for line in lines)
    assert lines[-1].startswith("Onyx: finished in")
    assert capsys.readouterr().out == ""


def test_a_closed_stderr_does_not_fail_the_job(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    stderr.close()

    assert run(lambda p: p | beam.Create([1]), "--onyx_progress=on").elements == [1]


def test_a_bad_value_is_refused():
    with pytest.raises(ValueError, match="--onyx_progress must be auto, on or off, not 'bars'"):
        run(lambda p: p | beam.Create([1]), "--onyx_progress=bars")


@pytest.mark.parametrize(("wanted", "seconds"), [(None, 0), (False, 3600)])
def test_a_short_job_stays_quiet_and_so_does_any_when_told(wanted, seconds, capsys, monkeypatch):
    monkeypatch.setattr(watcher, "_QUIET_SECONDS", 0 if seconds else 3600)
    story = Story(map_and_group)
    story.time = seconds
    watching = watcher.Watcher(wanted, story.names)

    watching.start(story.record)
    time.sleep(0.2)  # A chance to speak, which it must not take.
    watching.stop("DONE")

    assert capsys.readouterr().err == ""
