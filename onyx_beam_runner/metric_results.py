"""User metrics, summed over the attempts that count."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from apache_beam.metrics.execution import MetricKey, MetricResult
from apache_beam.metrics.metric import MetricResults, MetricsFilter
from apache_beam.portability.api import metrics_pb2
from apache_beam.runners.portability.portable_metrics import from_monitoring_infos


def _combine_data(a: Any, b: Any) -> Any:
    return type(a)(a.data.combine(b.data))


# In the order in which Beam sorts monitoring infos.
_COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    MetricResults.COUNTERS: operator.add,
    MetricResults.DISTRIBUTIONS: _combine_data,
    MetricResults.GAUGES: _combine_data,
    MetricResults.STRINGSETS: operator.or_,
    MetricResults.BOUNDED_TRIES: _combine_data,
}


class OnyxMetrics(MetricResults):
    def __init__(self, infos: Iterable[bytes]) -> None:
        self._values: dict[str, dict[MetricKey, Any]] = {kind: {} for kind in _COMBINERS}
        for info in infos:
            by_kind = from_monitoring_infos([metrics_pb2.MonitoringInfo.FromString(info)], True)
            for (kind, combine), found in zip(_COMBINERS.items(), by_kind, strict=True):
                values = self._values[kind]
                for key, value in found.items():
                    values[key] = combine(values[key], value) if key in values else value

    def query(self, filter: MetricsFilter | None = None) -> dict[str, list[MetricResult]]:
        return {
            kind: [MetricResult(k, v, v) for k, v in values.items() if self.matches(filter, k)]
            for kind, values in self._values.items()
        }
