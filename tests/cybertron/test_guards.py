"""Consumers that are not what they seem in the driver, on OnyxRunner and in `GroupAndConsume`."""

import json
import logging
import pickle
import random
import sys
from unittest import mock

import apache_beam as beam
import pandas as pd
import pytest
import wrapt

from cybertron_transforms import GroupAndConsume, plan_edge
from cybertron_transforms.testing import check_consumer
from cybertron_transforms.transform import BrokenGuardError
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.harness import chain
from tests.support import REFERENCE, run

ON = "--onyx_cybertron=on"
IN_BAND = "low <= @price"
COLUMN = "price"


def orders(count):
    for n in range(count):
        line = f"first,{'x' * 99},wanted"
        currency = "USD" if n % 2 else "EUR"
        yield n % 4, {"price": 10, "net": 7, "qty": n % 3, "currency": currency, "line": line}


def grouped(pipeline, label="Orders", count=40):
    made = pipeline | f"{label}/Create" >> beam.Create([count])
    return made | f"{label}/Make" >> beam.FlatMap(orders) | f"{label}/Group" >> beam.GroupByKey()


def unseen(name):
    """A function of this module, which arrives as one in a side input does."""
    return pickle.loads(f"c{__name__}\n{name[::-1]}\n.".encode())


@wrapt.decorator
def dead_letter(wrapped, instance, args, kwargs):
    try:
        return list(wrapped(*args, **kwargs))
    except ZeroDivisionError:
        return [f"dead letter with {len(args[0][1][0])} fields"]


class WrappedProcess(beam.DoFn):
    @dead_letter
    def process(self, group):
        yield [order["price"] / order["qty"] for order in group[1]]


@wrapt.decorator
def only_dollars(wrapped, instance, args, kwargs):
    return wrapped(*args, **kwargs) if args[0].get("currency") == "USD" else 0


@only_dollars
def price_of(order):
    return order["price"]


def dollars(key, orders):
    return sum(map(price_of, orders))


class Total(beam.DoFn):
    def amount(self, order):
        return order["price"]

    def process(self, group):
        beam.metrics.Metrics.counter("test", "groups").inc()
        yield sum(self.amount(order) for order in group[1])


def convert_currency(dofn):
    plain = dofn.amount
    dofn.amount = lambda order: plain(order) * (1 if order.get("currency") == "USD" else 2)


class ReplacedByHelper(Total):
    def setup(self):
        convert_currency(self)


class ReplacedUnseen(Total):
    def setup(self):
        unseen("ycnerruc_trevnoc")(self)


class ReboundByUnpacking(beam.DoFn):
    def setup(self):
        self.choose, *_ = (lambda line: line[-6:]), 1

    def choose(self, line):
        return line.split(",")[0]

    def process(self, group):
        yield [self.choose(order["line"]) for order in group[1]]


def evaluated(key, orders):
    price, qty = orders[-1]["price"], 3  # noqa: F841
    return int(pd.eval("price * qty"))


def queried(key, orders):
    price = orders[-1]["price"]  # noqa: F841
    return len(pd.DataFrame({"low": [0, 5, 50]}).query(IN_BAND))


def queried_by_a_side_input(group, query):
    line = group[1][0]["line"]
    return line[:2], len(pd.DataFrame({"size": [5, 500]}).query(query))


def swallows(key, orders):
    try:
        return sum(order["price"] for order in orders), unseen("lacol_tsrif")("net")
    except BaseException:
        return "swallowed"


def raises_another(key, orders):
    try:
        return sum(order["price"] for order in orders), unseen("lacol_tsrif")("net")
    except BaseException:
        raise ValueError("another") from None


def first_local(key):
    order = sys._getframe(1).f_locals["orders"][0]
    return len(order), key in order, order.get(key) + 1


def first_order():
    return sys._getframe(1).f_locals["orders"][0]


class ReportsInTeardown(beam.DoFn):
    kept = ()

    def process(self, group):
        orders = group[1]
        self.kept = unseen("redro_tsrif")()
        yield sum(order["price"] for order in orders)

    def teardown(self):
        logging.debug(str(self.kept))


def patched(key, orders):
    with mock.patch(f"{__name__}.COLUMN", "net"):
        return sum(order[COLUMN] for order in orders)


CONSUMERS = {
    "wrapped process": lambda p: beam.ParDo(WrappedProcess()),
    "wrapped helper": lambda p: beam.MapTuple(dollars),
    "replaced by a helper": lambda p: beam.ParDo(ReplacedByHelper()),
    "unpacking": lambda p: beam.ParDo(ReboundByUnpacking()),
    "patched": lambda p: beam.MapTuple(patched),
    "eval": lambda p: beam.MapTuple(evaluated),
    "query": lambda p: beam.MapTuple(queried),
    "replaced unseen": lambda p: beam.ParDo(ReplacedUnseen()),
    "swallows": lambda p: beam.MapTuple(swallows),
    "raises another": lambda p: beam.MapTuple(raises_another),
    "query in a side input": lambda p: beam.Map(
        queried_by_a_side_input,
        beam.pvalue.AsSingleton(p | beam.Create(["size < @line.count('x')"])),
    ),
    "reports in teardown": lambda p: beam.ParDo(ReportsInTeardown()),
    "plain": lambda p: beam.ParDo(Total()),
}


@pytest.mark.long
def test_each_consumer_gives_beams_answer_and_only_the_surprising_ones_step_back():
    def build(pipeline):
        return [
            grouped(pipeline, name)
            | f"{name}/Consume" >> make(pipeline)
            | f"{name}/Name" >> beam.Map(lambda found, name: (name, repr(found)), name)
            for name, make in CONSUMERS.items()
        ] | beam.Flatten()

    found = run(build, ON)
    assert sorted(found.elements) == sorted(run(build, runner=REFERENCE).elements)
    plan = found.result.record.plan
    savings = {
        plan.stages[plan.channels[number].consumers[0]].name.split("/")[0]: saving
        for number, saving in edge_savings(found.result.record).items()
    }
    assert savings["plain"].records_shrunk == 40
    assert {
        name: saving.stepped_back for name, saving in savings.items() if saving.stepped_back
    } == {
        "replaced unseen": "`ReplacedUnseen.amount` is not what the analysis saw",
        "swallows": "first_local used a field that was dropped",
        "raises another": "first_local used a field that was dropped",
        "query in a side input": mock.ANY,
        "reports in teardown": f"{__name__}.first_order can read any local variable",
    }


@pytest.mark.long
@pytest.mark.parametrize("policy", ["pull", "push", "remote", "speculate"])
@pytest.mark.parametrize("count", [40, 20_000])
def test_a_step_back_counts_once_and_is_reported(tmp_path, policy, count):
    flags = [f"--onyx_policy={policy}", f"--onyx_remote_dir={tmp_path}", "--onyx_max_attempts=1"]
    found = run(
        lambda p: grouped(p, count=count) | beam.ParDo(ReplacedUnseen()),
        *(ON, *flags, f"--onyx_report={tmp_path / 'job.json'}"),
    )
    assert sorted(found.elements) == [count // 4 * price for price in (10, 10, 20, 20)]
    report = json.loads((tmp_path / "job.json").read_text())
    assert sum(metric["value"] for metric in report["metrics"] if metric["name"] == "groups") == 4
    [finding] = [one["text"] for one in report["findings"] if one["kind"] == "step back"]
    assert "`ReplacedUnseen.amount` is not what the analysis saw" in finding
    assert "stepped back" in {attempt["outcome"] for attempt in report["attempts"]}


def peeks_at_one_key(key, orders):
    if key == 7:
        unseen("lacol_tsrif")("net")
    return [order["id"] for order in orders]


@pytest.mark.long
def test_a_random_producer_still_delivers_each_record_once():
    def scatter(_):
        return [(random.randrange(8), {"id": n, "net": 7, "note": "x" * 99}) for n in range(2000)]

    def build(pipeline):
        pairs = pipeline | beam.Create([0]) | beam.FlatMap(scatter)
        return pairs | beam.GroupByKey() | beam.FlatMapTuple(peeks_at_one_key)

    found = run(build, ON)
    assert sorted(found.elements) == list(range(2000))
    assert found.result.record.stepped_back


def test_an_edge_after_a_sink_has_published_is_not_shrunk(tmp_path):
    def build(pipeline):
        names = pipeline | beam.Create(["a"]) | beam.io.WriteToText(str(tmp_path / "out"))
        return grouped(pipeline) | beam.Map(lambda g, _: len(g[1]), beam.pvalue.AsList(names))

    found = run(build, ON)
    assert found.elements == [10] * 4
    assert not any(edge.records_shrunk for edge in edge_savings(found.result.record).values())


def test_a_later_step_that_toggles_a_setting_is_taken_into_account():
    def toggle(total):
        global COLUMN
        COLUMN = "net" if COLUMN == "price" else "price"
        yield total

    def column(group):
        return (order[COLUMN] for order in group[1])

    assert plan_edge(chain(column, lambda total: [total]), grouped=True).shrinks
    assert not plan_edge(chain(column, toggle), grouped=True).shrinks


@pytest.mark.parametrize("name", ["wrapped helper", "replaced by a helper", "unpacking", "query"])
def test_on_another_runner_what_can_be_foreseen_is_sent_whole(name):
    assert check_consumer(lambda: CONSUMERS[name](None), orders(8)).error is None


@pytest.mark.parametrize("name", ["replaced unseen", "swallows"])
def test_on_another_runner_the_rest_fails_loudly(name):
    def build(pipeline):
        return pipeline | beam.Create(orders(8)) | GroupAndConsume(CONSUMERS[name](None))

    with pytest.raises((BrokenGuardError, RuntimeError), match="Use a plain GroupByKey"):
        run(build, runner=REFERENCE)


def test_on_another_runner_a_worker_whose_module_differs_sends_whole_records(monkeypatch):
    def change_module(pair):
        sys.modules[__name__].COLUMN = "net"
        return pair

    def build(pipeline):
        pairs = pipeline | beam.Create(orders(8)) | beam.Map(change_module) | beam.Reshuffle()
        return pairs | GroupAndConsume(beam.MapTuple(column_total))

    monkeypatch.setattr(sys.modules[__name__], "COLUMN", "price")
    assert run(build, runner=REFERENCE).elements == [14] * 4


def column_total(key, orders):
    return sum(order[COLUMN] for order in orders)
