"""Metrics, summed over the attempts that count."""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from apache_beam.metrics import monitoring_infos
from apache_beam.metrics.execution import MetricKey, MetricResult
from apache_beam.metrics.metric import MetricResults, MetricsFilter
from apache_beam.portability.api import metrics_pb2

from onyx_beam_runner.compat.metrics import parsed
from onyx_runtime.master.record import JobRecord


def _combine_data(a: Any, b: Any) -> Any:
    return type(a)(a.data.combine(b.data))


_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    MetricResults.COUNTERS: operator.add,
    MetricResults.DISTRIBUTIONS: _combine_data,
    MetricResults.GAUGES: _combine_data,
    MetricResults.STRINGSETS: operator.or_,
    MetricResults.BOUNDED_TRIES: lambda a, b: a.combine(b),
}


class OnyxMetrics(MetricResults):
    def __init__(self, infos: Iterable[bytes]) -> None:
        self._infos = [metrics_pb2.MonitoringInfo.FromString(info) for info in infos]
        self._values: dict[str, dict[MetricKey, Any]] = {kind: {} for kind in _COMBINERS}
        for info in self._infos:
            for kind, key, value in parsed(info):
                values = self._values[kind]
                values[key] = _COMBINERS[kind](values[key], value) if key in values else value

    def monitoring_infos(self) -> list[metrics_pb2.MonitoringInfo]:
        """One for each metric of each task."""
        return list(self._infos)

    def query(self, filter: MetricsFilter | None = None) -> dict[str, list[MetricResult]]:
        return {
            kind: [MetricResult(k, v, v) for k, v in values.items() if self.matches(filter, k)]
            for kind, values in self._values.items()
        }


def step_times(record: JobRecord) -> Iterator[bytes]:
    """Each step's time, as the counters in which Beam's own runners report it."""
    names = {vertex.id: vertex.name for stage in record.plan.stages for vertex in stage.vertices}
    for attempt in list(record.committed.values()):
        for vertex, work in attempt.report.steps.items():
            yield monitoring_infos.int64_counter(
                monitoring_infos.TOTAL_MSECS_URN, round(work.seconds * 1000), names[vertex]
            ).SerializeToString()
