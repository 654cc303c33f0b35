"""The timeline's rows and bars, as the page's script wants them."""

from typing import Any

from onyx_beam_runner.reports.model import ExecutorRow, Report
from onyx_beam_runner.reports.wording import counted, duration
from onyx_ir.explain import printable

_COLOURS = 8


def stage_colours(report: Report) -> dict[int, str]:
    """The CSS variable that colours each stage. A sink's housekeeping is grey."""
    working = [stage.id for stage in report.stages if not stage.chore]
    colours = {stage: f"--stage-{number % _COLOURS}" for number, stage in enumerate(working)}
    return {stage.id: colours.get(stage.id, "--chore") for stage in report.stages}


def timeline(report: Report) -> dict[str, Any]:
    bands = _bands(report)
    band_of = {executor.id: number for number, band in enumerate(bands) for executor in band}
    free_at: list[list[float]] = [[0.0] * band[0].slots for band in bands]
    bars = []
    for a in report.attempts:
        slots = free_at[band_of[a.executor]]
        slot = next((n for n, free in enumerate(slots) if free <= a.start), slots.index(min(slots)))
        slots[slot] = a.end
        place = [band_of[a.executor], slot, a.start, a.end, a.stage, a.task, a.number, a.executor]
        bars.append([*place, a.outcome, int(a.is_recomputation), printable(a.cause)])
    colours = stage_colours(report)
    return {
        "seconds": report.totals["seconds"],
        "stages": [{"name": printable(s.name), "colour": colours[s.id]} for s in report.stages],
        "bands": [
            {
                "name": printable(f"{band[0].type} {band[0].id}"),
                "slots": band[0].slots,
                "lives": [[executor.joined, executor.lost] for executor in band],
            }
            for band in bands
        ],
        "losses": [
            {
                "band": band_of[loss.executor],
                "time": loss.time,
                "lines": [
                    printable(f"Executor {loss.executor} {loss.cause}"),
                    f"That cost {duration(loss.seconds)} of work:",
                    f"{counted(loss.tasks_cut_short, 'task')} cut short, "
                    f"{loss.tasks_recomputed:,} recomputed",
                ],
            }
            for loss in report.losses
        ],
        "bars": bars,
    }


def _bands(report: Report) -> list[list[ExecutorRow]]:
    """Groups executors into the timeline's bands: a replacement follows the one it replaces."""
    bands: list[list[ExecutorRow]] = []
    for executor in report.executors:
        if executor.joined is not None:
            band = next((band for band in bands if _replaces(executor, band[-1])), None)
            if band is None:
                bands.append(band := [])
            band.append(executor)
    return bands


def _replaces(new: ExecutorRow, old: ExecutorRow) -> bool:
    is_alike = (new.type, new.slots) == (old.type, old.slots)
    return is_alike and old.lost is not None and old.lost <= (new.joined or 0)
