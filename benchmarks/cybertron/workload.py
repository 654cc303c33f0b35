"""What the benchmarks need to know of one job."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam


@dataclasses.dataclass(frozen=True)
class Workload:
    """A grouped job.

    Attributes:
      records: Yields `n` (key, value) pairs, determined by `seed`.
      consumer: Returns the transform to apply after GroupByKey.
      needed: The least a person would ship for one value when projecting by hand
        and rewriting the consumer to match; None if the record could be dropped.
    """

    records: Callable[[int, int], Iterator[tuple[Any, Any]]]
    consumer: Callable[[], beam.PTransform]
    needed: Callable[[Any], Any]
