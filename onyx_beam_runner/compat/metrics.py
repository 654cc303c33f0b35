"""Where user metrics go while user code runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from apache_beam.metrics.execution import MetricsContainer
from apache_beam.runners.worker import statesampler


class MetricsScope:
    def __init__(self, metrics_step: str) -> None:
        self.metrics_step = metrics_step
        self.metrics_container = MetricsContainer(metrics_step)

    def take_metrics(self) -> list[bytes]:
        container, self.metrics_container = (
            self.metrics_container,
            MetricsContainer(self.metrics_step),
        )
        infos = container.to_runner_api_monitoring_infos(self.metrics_step)
        return [info.SerializeToString() for info in infos.values()]


class Cursor:
    """Says which step is running, for metrics, errors and timing.

    It stands in for Beam's state sampler: storing one attribute costs a fortieth of entering one
    of that sampler's scopes, so a generated loop can do it before every call.
    """

    __slots__ = ("step",)
    step: Any

    def current_state(self) -> Any:
        return self.step

    def update_metric(self, name: object, value: object) -> None:
        self.step.metrics_container.get_metric_cell(name).update(value)

    def install(self) -> None:
        statesampler.set_current_tracker(self)


@contextmanager
def recording_metrics(step: str) -> Iterator[list[bytes]]:
    """For user code that runs in the driver. The list is filled on exit."""
    earlier, cursor = statesampler.get_current_tracker(), Cursor()
    cursor.step = MetricsScope(step)
    found: list[bytes] = []
    cursor.install()
    try:
        yield found
    finally:
        statesampler.set_current_tracker(earlier)
    found += cursor.step.take_metrics()
