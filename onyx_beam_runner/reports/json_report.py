import json
from pathlib import Path

from onyx_beam_runner.result import state_of
from onyx_runtime.errors import Failure
from onyx_runtime.master.job import Job


def write_report(path: Path, job: Job) -> None:
    failure = Failure.of(job.failure) if isinstance(job.failure, BaseException) else job.failure
    report = {
        "state": state_of(job),
        "error": failure and failure.summary,
        "totals": job.record.totals(),
    }
    path.write_text(json.dumps(report, indent=2) + "\n")
