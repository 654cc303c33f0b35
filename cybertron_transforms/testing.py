"""Checks on sample records that Cybertron does not change what a consumer does."""

import json
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.metrics import MetricsFilter
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.transform import METRICS_NAMESPACE, GroupAndConsume


@dataclass(frozen=True)
class CheckResult:
    """What `check_consumer` found. Sizes leave out keys, and are zero if the consumer raised."""

    plan: ShrinkPlan
    bytes_before: int
    bytes_after: int
    error: str | None


def check_consumer(
    make_consumer: Callable[[], beam.PTransform], pairs: Iterable[tuple[Any, Any]]
) -> CheckResult:
    """Groups the (key, value) pairs and consumes them on FnApiRunner, with and without encoding.

    Raises:
      AssertionError: The outputs differ as multisets of reprs, or the errors raised differ.
    """
    pairs = list(pairs)
    expected, expected_error, _ = _run(pairs, beam.GroupByKey() | make_consumer())
    shrinking = GroupAndConsume(make_consumer())
    actual, error, counters = _run(pairs, shrinking)
    assert shrinking.plan is not None
    if error != expected_error:
        raise AssertionError(f"Expected the error {expected_error}, got {error}\n{shrinking.plan}")
    if actual != expected:
        missing, extra = list(expected - actual)[:3], list(actual - expected)[:3]
        raise AssertionError(f"Missing {missing}, unexpected {extra}\n{shrinking.plan}")
    return CheckResult(shrinking.plan, counters["bytes_before"], counters["bytes_after"], error)


def _run(
    pairs: list[tuple[Any, Any]], transform: beam.PTransform
) -> tuple[Counter[str], str | None, Counter[str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outputs")
        path.touch()
        pipeline = beam.Pipeline(FnApiRunner())
        outputs = pipeline | beam.Create(pairs, reshuffle=False) | "Consume" >> transform
        _ = outputs | beam.Map(_append, str(path))
        try:
            result = pipeline.run()
        except Exception as error:
            message = re.sub(r" ?\[while running '.*", "", str(error), flags=re.DOTALL)
            return Counter(), f"{type(error).__name__}: {message}", Counter()
        counters: Counter[str] = Counter()
        wanted = MetricsFilter().with_namespace(METRICS_NAMESPACE)
        for counter in result.metrics().query(wanted)["counters"]:
            counters[counter.key.metric.name] += counter.result
        return Counter(map(json.loads, path.read_text().splitlines())), None, counters


def _append(output: Any, path: str) -> None:
    with open(path, "a") as file:
        print(json.dumps(repr(output)), file=file)
