"""Bindings that are changed and changed back by code to which the consumer has no plain path."""

import apache_beam as beam
import numpy as np
import pytest
import wrapt

from cybertron_transforms import plan_edge
from onyx_beam_runner.reports.cybertron import edge_savings
from tests.cybertron.harness import chain
from tests.support import run

COLUMN = 0


def swap():
    global COLUMN
    COLUMN = 2 - COLUMN


def leave():
    pass


class Swap:
    def __call__(self):
        swap()


class Swapper:
    def swap(self):
        swap()

    def leave(self):
        pass


def picked(line, act):
    act()
    found = line.split(",")[COLUMN]
    act()
    return found


def by_a_side_input(group, act):
    return picked(group[1][0]["line"], act)


def by_a_method(group, helper):
    return picked(group[1][0]["line"], helper.swap)


def by_another_method(group, helper):
    return picked(group[1][0]["line"], helper.leave)


def by_a_record(group):
    return picked(group[1][0]["line"], group[1][0]["act"])


class Column(beam.DoFn):
    column = 0

    def process(self, group):
        yield np.array([record["line"].split(",")[self.column] for record in group[1]])


class PatchedByALibrary(beam.DoFn):
    column = 0

    def process(self, group, setting):
        wrapt.apply_patch(self, setting, 2)
        found = group[1][0]["line"].split(",")[self.column]
        wrapt.apply_patch(self, setting, 0)
        yield found


def test_code_that_arrives_makes_a_task_step_back_only_if_it_may_rebind():
    cases = {
        "side input": (beam.Map, by_a_side_input, swap),
        "method": (beam.Map, by_a_method, Swapper()),
        "record": (beam.Map, by_a_record),
        "library": (beam.ParDo, PatchedByALibrary(), "column"),
        "harmless function": (beam.Map, by_a_side_input, leave),
        "harmless method": (beam.Map, by_another_method, Swapper()),
    }

    def branch(pipeline, name, kind, consumer, *sides):
        views = [beam.pvalue.AsSingleton(pipeline | name >> beam.Create([one])) for one in sides]
        record = {"line": f"first,{'x' * 99},last", "act": Swap()}
        return (
            pipeline
            | f"{name}/Create" >> beam.Create([(0, record)])
            | f"{name}/Group" >> beam.GroupByKey()
            | f"{name}/Consume" >> kind(consumer, *views)
            | f"{name}/Name" >> beam.Map(lambda found, name: (name, found), name)
        )

    found = run(
        lambda p: [branch(p, name, *case) for name, case in cases.items()] | beam.Flatten(),
        "--onyx_cybertron=on",
        "--onyx_executors=1",
    )
    assert dict(found.elements) == {n: "first" if "harmless" in n else "last" for n in cases}
    plan = found.result.record.plan
    assert {
        plan.stages[plan.channels[number].consumers[0]].name.split("/")[0]
        for number, saving in edge_savings(found.result.record).items()
        if saving.stepped_back
    } == {"side input", "method", "record"}


def trusts_the_column(consumer):
    return ".split(',')[0]" in str(plan_edge(chain(consumer), grouped=True))


class Holder:
    def __init__(self, act):
        self.act = act


@pytest.mark.parametrize(
    "table",
    [
        lambda act: [*range(600), act],
        lambda act: dict.fromkeys(range(600)) | {600: [{"act": act}]},
        lambda act: [[[n] for n in range(400)] for _ in range(20)] + [[[Holder(act)]]],
    ],
    ids=["list", "dict", "many small lists"],
)
def test_a_function_is_found_anywhere_in_a_table(table):
    def is_trusted(acts):
        def consumer(group):
            yield [line.split(",")[COLUMN] for line in group[1]], len(acts)

        return trusts_the_column(consumer)

    assert is_trusted(table(leave))
    assert not is_trusted(table(swap))


def test_a_library_that_is_not_given_the_dofn_leaves_its_constants_trusted():
    assert trusts_the_column(Column())
    assert not trusts_the_column(PatchedByALibrary())
