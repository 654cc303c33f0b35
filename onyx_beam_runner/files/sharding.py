"""Dealing elements to a fixed number of shards, so that none is empty while there are enough.

Beam deals each bundle's elements in turn, from a random shard. Many small bundles would miss some
shards, so the first few elements of every bundle go to one task, which deals them all.
"""

import random
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import apache_beam as beam

POOLED = "pooled"
_MOST_POOLED_BYTES = 1 << 20  # For each bundle, so that large elements do not queue for one task.


class DealToShards(beam.DoFn):
    def __init__(self, shards: int, coder: beam.coders.Coder) -> None:
        self._shards, self._coder = shards, coder

    def start_bundle(self) -> None:
        self._shard = random.SystemRandom().randrange(self._shards)
        self._to_pool, self._room = self._shards, _MOST_POOLED_BYTES

    def process(self, element: Any) -> Iterator[Any]:
        if self._to_pool:
            self._room -= self._coder.estimate_size((0, element))
            self._to_pool = self._to_pool - 1 if self._room > 0 else 0
            if self._room > 0:
                yield beam.pvalue.TaggedOutput(POOLED, (0, element))
                return
        self._shard = (self._shard + 1) % self._shards
        yield self._shard, element


class DealPool(beam.DoFn):
    def __init__(self, shards: int) -> None:
        self._shards = shards

    def start_bundle(self) -> None:
        self._turns = cycle(range(self._shards))

    def process(self, pair: tuple[int, Any]) -> Iterator[Any]:
        yield next(self._turns), pair[1]
