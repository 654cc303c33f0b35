"""`auto`, against a clock that only the codec moves."""

import pytest

from cybertron_transforms.gate import REST_NANOSECONDS, SAMPLE_RECORDS, Gate


class Edge:
    """A fake codec and clock. Shrinking keeps ten bytes and advances the clock by `cost`."""

    def __init__(self, price, can_move=False):
        self.now, self.cost, self.has_announced = 0, 1000, False
        self.ways = [self.shrink, self.move][: 1 + can_move]
        self.gate = Gate(self, price, clock=lambda: self.now)

    def shrink(self, value, whole):
        self.now += self.cost
        return whole[:10]

    def move(self, value, whole):
        self.now += self.cost + 100
        return whole[:2]

    def announce_moving(self):
        self.has_announced = True
        return True

    def decode(self, data):
        return data

    decode_whole = decode_all = decode

    def send(self, size, count=2 * SAMPLE_RECORDS):
        """Returns how many of the records were shrunk, if only as a sample."""
        whole = b"x" * size
        return sum(bool(self.gate.shrink and self.gate.shrink(None, whole)) for _ in range(count))


def test_it_stays_open_where_the_bytes_are_worth_the_time():
    edge = Edge(price=4)
    assert edge.send(size=400) == 2 * SAMPLE_RECORDS
    assert edge.gate.switches == 0


def test_it_closes_after_one_sample_where_they_are_not():
    edge = Edge(price=4)
    assert edge.send(size=200) == SAMPLE_RECORDS
    assert edge.gate.switches == 1


def test_a_sample_with_small_savings_is_sent_whole_until_shrinking_has_paid():
    edge, small, large = Edge(price=4), b"x" * 400, b"x" * 5000
    assert (edge.gate.shrink(None, small), edge.gate.shrink(None, large)) == (small, large[:10])
    edge.send(size=400)
    edge.now += REST_NANOSECONDS
    edge.gate.reconsider()
    assert edge.gate.shrink(None, small) == small[:10]


def test_with_no_price_it_never_closes():
    edge = Edge(price=None)
    edge.now += REST_NANOSECONDS
    edge.gate.reconsider()
    assert edge.send(size=11) == 2 * SAMPLE_RECORDS


def test_it_follows_the_data_but_rests_between_samples():
    edge = Edge(price=4)
    edge.send(size=20)
    edge.gate.reconsider()
    assert edge.send(size=4000) == 0
    for size, shrunk in [(4000, 2 * SAMPLE_RECORDS), (20, SAMPLE_RECORDS)]:
        edge.now += REST_NANOSECONDS
        edge.gate.reconsider()
        assert edge.send(size) == shrunk
    assert edge.gate.switches == 3


def test_one_interruption_does_not_close_it():
    edge = Edge(price=4)
    edge.send(size=400, count=SAMPLE_RECORDS // 2)
    edge.cost = 10**9
    edge.send(size=400, count=1)
    edge.cost = 1000
    assert edge.send(size=400) == 2 * SAMPLE_RECORDS


@pytest.mark.parametrize(("price", "sent"), [(4, 10), (100, 2), (None, 2)])
def test_of_two_ways_it_takes_the_smaller_unless_that_costs_more_than_it_saves(price, sent):
    edge = Edge(price, can_move=True)
    edge.send(size=400)
    assert len(edge.gate.shrink(None, b"x" * 400)) == sent
    assert edge.has_announced == (sent == 2)


def test_it_rests_longer_after_a_slow_sample():
    edge = Edge(price=4)
    edge.cost = REST_NANOSECONDS // SAMPLE_RECORDS
    edge.send(size=20)
    for rests, sampled in [(100, 0), (400, SAMPLE_RECORDS)]:
        edge.now += rests * REST_NANOSECONDS
        edge.gate.reconsider()
        assert edge.send(size=20) == sampled
