"""A task's metrics and files, as its entry in the manifest holds them."""

from base64 import b64decode
from collections.abc import Sequence
from operator import add

from apache_beam.metrics.monitoring_infos import PTRANSFORM_LABEL
from apache_beam.portability.api import metrics_pb2

from onyx_beam_runner.compat.metrics import summed
from onyx_beam_runner.compat.phases import read_metrics_step
from onyx_beam_runner.engine.profiles import as_file, merged
from onyx_beam_runner.engine.task_results import Saving, TaskResults
from onyx_beam_runner.model.column_use import ColumnUse
from onyx_ir.plan import Stage
from onyx_runtime.checkpoints.entries import Entry, as_text


def describe(results: TaskResults) -> Entry:
    return {
        "metrics": list(map(as_text, results.metrics)),
        "files_kept": results.files_kept,
        "files_read": results.files_read,
    }


def rebuild(entry: Entry) -> TaskResults:
    return TaskResults(list(map(b64decode, entry["metrics"])), savings={})


def fold(each: Sequence[TaskResults]) -> TaskResults:
    """The results of many turns of a streaming job, as one."""
    metrics = summed(info for results in each for info in results.metrics)
    savings: dict[int, Saving] = {}
    total = TaskResults(
        metrics, savings, profile=as_file(merged(results.profile for results in each))
    )
    for vertex, use in (item for results in each for item in results.columns.items()):
        total.columns.setdefault(vertex, ColumnUse()).add(use)
    for channel, saving in (item for results in each for item in results.savings.items()):
        savings[channel] = Saving(*map(add, savings.get(channel, Saving(0, 0, 0)), saving))
    return total


def renamed(entry: Entry, earlier_names: Sequence[str], stage: Stage) -> Entry:
    """Files its metrics under today's labels: one may hold a line number, or have been edited."""
    names = dict(zip(earlier_names, (vertex.name for vertex in stage.vertices), strict=True))
    names |= {read_metrics_step(old): read_metrics_step(new) for old, new in names.items()}
    infos = [metrics_pb2.MonitoringInfo.FromString(b64decode(one)) for one in entry["metrics"]]
    for labels in (info.labels for info in infos):
        labels[PTRANSFORM_LABEL] = names.get(labels[PTRANSFORM_LABEL], labels[PTRANSFORM_LABEL])
    return entry | {"metrics": [as_text(info.SerializeToString()) for info in infos]}
