"""What Cybertron saved on each shuffle."""

from dataclasses import dataclass

from onyx_beam_runner.engine.task_results import Saving
from onyx_beam_runner.model.properties import CYBERTRON
from onyx_runtime.master.record import JobRecord


@dataclass(frozen=True)
class EdgeSaving:
    """Bytes are those of encoded records before compression, from committed tasks."""

    mode: str  # "off" if the plan keeps every record whole.
    bytes_before: int
    bytes_after: int
    records_shrunk: int
    switches: int  # How often `auto` stopped shrinking, or took it up again.
    explanation: str
    stepped_back: str | None  # Why its records were sent again, whole, if they were.


def edge_savings(record: JobRecord) -> dict[int, EdgeSaving]:
    """By channel, for the shuffles that Cybertron looked at."""
    found = {}
    for channel in record.plan.channels:
        if shrinking := channel.edge.get(CYBERTRON, None):
            tasks = range(record.task_count(channel.producer))
            attempts = filter(None, (record.committed.get((channel.producer, i)) for i in tasks))
            savings = (attempt.report.engine.savings.get(channel.id) for attempt in attempts)
            total = Saving(*map(sum, zip(Saving(0, 0, 0), *filter(None, savings), strict=True)))
            after = record.traffic(channel.id).bytes
            found[channel.id] = EdgeSaving(
                mode=str(shrinking),
                bytes_before=after + total.saved_bytes,
                bytes_after=after,
                records_shrunk=total.records,
                switches=total.switches,
                explanation=str(shrinking.plan),
                stepped_back=record.stepped_back.get(channel.id),
            )
    return found
