"""Shrinks an edge's records in the way that pays best, and only for as long as one pays."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from cybertron_transforms.codec import Codec, Shrink, escaped
from cybertron_transforms.wire.delivery import Check

SAMPLE_RECORDS = 80
WARM_UP_RECORDS = 16  # The first of a sample are not counted, since they fill caches.
BOOKKEEPING_NANOSECONDS = 40  # What the caller spends on each record that was shrunk.
REPLAY_NANOSECONDS = 500  # What a rewritten consumer spends on each record, moved or not.
REST_NANOSECONDS = 250_000_000  # The least time between two samples.
_REST_FOR_EACH_SAMPLED = 400  # So that even slow samples take a small share of the time.
# Its readers pay for their guards as soon as one record is shrunk. So until shrinking has paid, a
# record whose saving is worth less than this goes whole, and the gain must exceed a margin.
SURE_NANOSECONDS = 16_000
_FIRST_MARGIN = 1.25
_LARGEST_HELD = 4096  # A longer record is timed at once, rather than held to the sample's end.


class _Outcome(NamedTuple):
    """What one way did to the average record of a sample."""

    cost: float
    saved: float
    sent: float


class _Trial:
    def __init__(self, way: Shrink) -> None:
        self.way = way
        self.samples: list[tuple[int, int, int]] = []
        self.shrunk: list[bytes] = []  # Decoded together, as a receiver would.


class Gate:
    """Tries each of the codec's ways on a sample of records, and then picks one, or none.

    Attributes:
      shrink: What the sender calls with each value and its Beam encoding. None while off.
      way: The way that was picked last. Unlike `shrink`, it stays during a sample.
      is_sure_to_encode: A test for the values on which the sender skips Beam's coder, if any.
      is_forced: Whether it shrinks without asking if that pays. Then the fewest bytes decide.
      saved_each: The bytes that a record of the latest sample saved, and `worth_each`, their price.
      sent_each: The bytes that such a record was shrunk to.
      switches: How often it has stopped shrinking, or taken it up again.
    """

    def __init__(
        self,
        codec: Codec,
        nanoseconds_per_byte: float | None,
        clock: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        """`nanoseconds_per_byte` is the cost of shuffling one byte. With None, always shrinks."""
        self.shrink: Shrink | None = None
        self.way: Shrink | None = None
        self.is_sure_to_encode: Check | None = None
        self.switches, self.is_forced = 0, nanoseconds_per_byte is None
        self.saved_each = self.worth_each = self.sent_each = 0.0
        self._codec, self._price, self._clock = codec, nanoseconds_per_byte, clock
        self._next_sample_at: int | None = None
        self._chosen: int | None = None
        self._pays, self._has_paid = True, self.is_forced
        self._start_sample()

    def start_task(self) -> None:
        """A forced choice is made afresh, so that a task's bytes do not depend on its worker."""
        self.switches = 0
        if self.is_forced:
            self._chosen = None
            self._start_sample()
        self.reconsider()

    def reconsider(self) -> None:
        """Starts another sample if the last one is old enough. Cheap enough to call often."""
        if self._next_sample_at is not None and self._clock() >= self._next_sample_at:
            self._start_sample()

    def close(self) -> None:
        """Stops shrinking for good."""
        self.shrink = self.way = self._next_sample_at = None
        self.is_forced, self.worth_each = False, 0.0

    def price_of(self, size: float) -> float:
        """The nanoseconds that shuffling so many more bytes would cost."""
        return size * (self._price or 0)

    def _start_sample(self) -> None:
        self._trials = [_Trial(way) for way in self._codec.ways]
        self._next_sample_at, self._sampled_for, self.shrink = None, 0, self._sample
        if self.is_forced and len(self._trials) == 1:
            self.shrink = self.way = self._trials[0].way

    def _sample(self, value: Any, whole: bytes) -> bytes:
        start = self._clock()
        spared = 0 if self.is_forced else self._time_spared(value, whole)
        results = [self._try(trial, value, whole, spared) for trial in self._trials]
        # Once there has been a choice, it stands until the next.
        sent = min(results, key=len) if self._chosen is None else results[self._chosen]
        if not self._has_paid and self.price_of(len(whole) - len(sent)) < SURE_NANOSECONDS:
            sent = escaped(whole)
        elif sent != results[0] and not self._codec.announce_moving():
            sent = results[0]
        self._sampled_for += self._clock() - start
        if len(self._trials[0].samples) == SAMPLE_RECORDS:
            self._decide()
        return sent

    def _time_spared(self, value: Any, whole: bytes) -> int:
        """What Beam's coder would no longer take, at either end, if this value were shrunk."""
        spared = self._time(self._codec.decode_whole, whole)
        if (check := self.is_sure_to_encode) and check(value):
            spared += self._time(self._codec.encode_whole, value) - self._time(check, value)
        return spared

    def _try(self, trial: _Trial, value: Any, whole: bytes, spared: int) -> bytes:
        start = self._clock()
        sent = trial.way(value, whole)
        cost = self._clock() - start
        if len(sent) < len(whole) and not self.is_forced:
            cost += BOOKKEEPING_NANOSECONDS - spared
            if len(sent) > _LARGEST_HELD:
                cost += self._time(self._codec.decode, sent)
            else:
                trial.shrunk.append(sent)
        trial.samples.append((cost, len(whole) - len(sent), len(sent)))
        return sent

    def _time(self, function: Callable[[Any], Any], data: object) -> int:
        start = self._clock()
        try:
            function(data)
        except Exception:
            return 0  # The receiver raises this error, if it decodes the record.
        return self._clock() - start

    def _decide(self) -> None:
        trials, self._trials = self._trials, []
        outcomes = [self._outcome(trial) for trial in trials]
        margin = 1 if self._has_paid else _FIRST_MARGIN
        gains = [
            one.saved if self.is_forced else self.price_of(one.saved) - one.cost * margin
            for one in outcomes
        ]
        if len(gains) > 1 and not self.is_forced:
            gains[1] -= REPLAY_NANOSECONDS
        best = gains.index(max(gains))
        if best and (self.is_forced or gains[best] > 0) and not self._codec.announce_moving():
            best = 0
        pays = self.is_forced or gains[best] > 0
        self._chosen = best if pays else 0
        _, self.saved_each, self.sent_each = outcomes[self._chosen]
        self.worth_each = self.price_of(self.saved_each)
        self.switches += pays != self._pays
        self._has_paid |= pays
        rest = max(REST_NANOSECONDS, self._sampled_for * _REST_FOR_EACH_SAMPLED)
        self._pays, self._next_sample_at = pays, None if self.is_forced else self._clock() + rest
        self.shrink = self.way = trials[best].way if pays else None

    def _outcome(self, trial: _Trial) -> _Outcome:
        costs, savings, sizes = zip(*trial.samples[WARM_UP_RECORDS:], strict=True)
        # Leaves out the highest and lowest costs, which mostly come from interruptions.
        trim = len(costs) // 16
        usual = sorted(costs)[trim:-trim]
        decoding = min(self._time(self._codec.decode_all, trial.shrunk) for _ in range(2))
        cost = sum(usual) / len(usual) + decoding / SAMPLE_RECORDS
        return _Outcome(cost, sum(savings) / len(savings), sum(sizes) / len(sizes))
