"""The report's sentences, for jobs whose every time is known."""

import pytest

from onyx_beam_runner.reports.model import Loss
from tests.reports.jobs import Story, map_and_group


def said(report):
    return {finding.kind: finding for finding in report.findings}


def run_stage(story, stage, task_bytes, seconds, **report):
    story.size(stage, task_bytes)
    free_at = [story.time] * 2
    for task, length in enumerate(seconds):
        executor = free_at.index(min(free_at))
        attempt = story.launch(stage, task, on=executor, at=free_at[executor])
        free_at[executor] += length
        story.finish(attempt, at=free_at[executor], **report)
    story.time = max(free_at)


@pytest.mark.parametrize(
    ("seconds", "report", "option"),
    [
        ([5, 5, 5, 5], {}, "--onyx_executors=4"),
        ([5, 5, 5, 5], {"cpu_seconds": 0.1}, "--onyx_executors=8"),
        ([5, 5, 5, 5], {"cpu_seconds": 0.5, "queued_seconds": 4.5}, ""),
        ([20], {}, "beam.Reshuffle()"),
    ],
)
def test_the_advice_for_a_slow_step_fits_how_it_ran(seconds, report, option):
    story = Story(map_and_group)
    run_stage(story, 0, [0] * len(seconds), seconds, step="Work", **report)

    [finding] = story.report().findings

    assert finding.text.startswith("“Work” took the most time: 20.0 s over all its tasks, or 100%")
    assert finding.option == option


@pytest.mark.parametrize(
    ("task_bytes", "seconds", "is_skewed"),
    [
        ([9_000_000, 500_000, 500_000], [9, 1, 1], True),
        ([9_000_000], [9], True),  # One key holds everything.
        ([90, 5, 5], [9, 1, 1], True),  # Small, but its work is not.
        ([90, 5, 5], [0.01, 0.01, 0.01], False),
        ([4_000_000, 3_000_000, 3_000_000], [4, 3, 3], False),
    ],
)
def test_skew_is_reported_only_where_it_matters(task_bytes, seconds, is_skewed):
    story = Story(map_and_group)
    run_stage(story, 0, [0, 0], [1, 1])
    run_stage(story, 1, task_bytes, seconds)

    assert ("skew" in said(story.report())) == is_skewed


def test_a_slow_task_with_an_even_share_is_a_straggler():
    story = Story(map_and_group)
    run_stage(story, 0, [0] * 4, [1, 1, 1, 30])

    assert said(story.report())["straggler"].option == "--onyx_policy=speculate"
    assert said(story.report(["speculate"]))["straggler"].option == ""


def test_a_spill_suggests_more_memory_than_the_job_had():
    story = Story(map_and_group)
    run_stage(story, 0, [0, 0], [1, 1], spilled_bytes=200 << 20)

    finding = said(story.report())["spill"]

    assert finding.text.startswith("419 MB did not fit in memory")
    assert finding.option == "--onyx_memory=512M"


def test_each_loss_is_charged_with_the_work_that_it_undid():
    story = Story(map_and_group, types=("reserved", "transient", "transient"))
    story.size(0, [0, 0, 0])
    story.finish(story.launch(0, 0, on=1, at=0), at=4)
    story.finish(story.launch(0, 1, on=2, at=0), at=4)
    story.launch(0, 2, on=1, at=4)
    story.lose(1, at=7)
    story.lose(2, at=7.5)
    story.finish(story.launch(0, 2, on=0, at=8, number=1), at=12)
    story.finish(story.launch(0, 0, on=0, at=12, number=1), at=17)
    story.finish(story.launch(0, 1, on=0, at=17, number=1), at=19)

    report = story.report()

    assert report.losses == [
        Loss(1, 7, "was evicted", 1, 3, tasks_recomputed=1, seconds_recomputing=5),
        Loss(2, 7.5, "was evicted", 0, 0, tasks_recomputed=1, seconds_recomputing=2),
    ]
    assert said(report)["loss"].text == (
        "2 evictions cost 10.0 s of work, or 45% of all task time: 1 running task was cut short, "
        "and 2 finished tasks had to run again."
    )
    assert said(report)["loss"].option == "--onyx_policy=pado"
    [start] = [step for step in report.steps if step.name == "Start"]
    assert (start.records_out, start.seconds) == (300, 11)  # Each task counts once.
