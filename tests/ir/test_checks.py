"""A pass is held to its declaration, and a graph that cannot run is refused by name."""

from dataclasses import replace

import numpy as np
import pytest

from onyx_ir import properties as p
from onyx_ir.errors import PlanError
from onyx_ir.partitioning import EvenRanges, HashPartitioner, SpreadPartitioner
from onyx_ir.passes.declaration import annotates, reshapes
from onyx_ir.policy import Policy
from tests.support.graphs import choose, graph, planned


@pytest.mark.parametrize(
    ("declare", "rewrite", "message"),
    [
        (annotates(), lambda d: d.annotated(p.STAGE, {d.vertices[0]: 1}), "wrote stage without"),
        (annotates(), lambda d: d.reshaped(remove=d.edges), "changed the graph's shape"),
        (annotates(), lambda d: None, "returned None, not a graph"),
        (annotates(p.STAGE), lambda d: d.annotated(p.STAGE, {"a": 1}), "'a', which is not in"),
        (annotates(p.STAGE), lambda d: d.defaulted(p.STAGE, {d.edges[0]: 1}), "not on the edge"),
        (reshapes(), lambda d: d.reshaped(remove=d.vertices[:1]), "ends at a vertex that is not"),
        (reshapes(), lambda d: d.reshaped([replace(d.edges[0], id=9, src=1, dst=0)]), "a cycle"),
    ],
)
def test_a_faulty_pass_is_named(declare, rewrite, message):
    with pytest.raises(PlanError, match=f"^Pass <lambda>: .*{message}"):
        planned(graph("a -> b"), declare(rewrite))


def test_an_exception_in_a_pass_names_it():
    with pytest.raises(ZeroDivisionError, match="in pass <lambda>"):
        planned(graph("a"), annotates()(lambda dag: 1 / 0))


@pytest.mark.parametrize(
    ("chains", "passes", "message"),
    [
        (["a"], [choose(p.PARALLELISM, a=0)], "'a' has parallelism 0, which is not from 1"),
        (["a"], [choose(p.PARALLELISM, a=True)], "takes a value of type int, not True"),
        (["a"], [choose(p.PARALLELISM, a=2.5)], "takes a value of type int, not 2.5"),
        (["a"], [choose(p.PARALLELISM, a=2), choose(p.PARALLELISM, a=3)], "chosen set it to 2"),
        (["a => b"], [choose(p.DATAFLOW, b="shove")], "one of pull, push, not 'shove'"),
        (["a => b"], [choose(p.PATTERN, b="one-to-one")], "must bring each key to one task"),
        (["a => b"], [choose(p.PARTITIONER, b=SpreadPartitioner())], "must be partitioned by key"),
        (["a ~> b"], [choose(p.PARTITIONER, b=HashPartitioner())], "has no keys"),
        (["a => b"], [choose(p.PARTITIONER, b=HashPartitioner)], "a value of type Partitioner"),
        (["a -> b"], [choose(p.KEY_ASSIGNMENT, b=EvenRanges())], "Only a shuffle has one"),
        (["a >> b"], [choose(p.PARALLELISM, b=2)], "its consumer must have parallelism 1"),
        (["a -> b"], [choose(p.PATTERN, b="broadcast"), choose(p.PARALLELISM, b=2)], "each repeat"),
        (["a -> b"], [choose(p.PATTERN, b="one-to-one"), choose(p.PARALLELISM, b=2)], "be shuffle"),
        (["s *> b", "a -> b"], [choose(p.PATTERN, b="shuffle")], "it must be a broadcast"),
        (["a => c", "b => c"], [choose(p.PATTERN, c="many-to-one")], "differ in pattern"),
        (["a -> b"], [choose(p.SCHEDULE_GROUP, a=2, b=1)], "leads to an earlier schedule group"),
        (["a => b"], [choose(p.STAGE, a=1, b=1)], "is a shuffle inside one stage"),
        (["a", "b"], [choose(p.STAGE, a=1, b=1)], "must hang together"),
        (
            ["a -> b"],
            [choose(p.STAGE, a=1, b=1), choose(p.PLACEMENT, b="x")],
            "differ in placement",
        ),
        (["a -> b", "a => s *> b"], [choose(p.STAGE, a=1, b=1)], "wait for each other"),
    ],
)
def test_a_setting_that_cannot_take_effect_is_refused(chains, passes, message):
    with pytest.raises(PlanError, match=message):
        planned(graph(*chains), *passes)


def test_values_are_tidied_before_they_are_compared():
    twice = [choose(p.PLACEMENT, a=" GPU"), choose(p.PLACEMENT, a="gpu")]
    [stage] = planned(graph("a"), *twice, choose(p.PARALLELISM, a=np.int64(3))).stages
    assert (stage.placement, type(stage.parallelism)) == ("gpu", int)


def test_a_default_gives_way_and_the_original_graph_is_untouched():
    dag = graph("a")
    suggest = annotates(p.PARALLELISM)(lambda d: d.defaulted(p.PARALLELISM, {d.vertices[0]: 2}))
    for passes in ([suggest, choose(p.PARALLELISM, a=5)], [choose(p.PARALLELISM, a=5), suggest]):
        assert planned(dag, *passes).stages[0].parallelism == 5
    assert not dag.vertices[0].settings


def test_a_badly_made_policy_is_refused_at_once():
    needy = annotates(requires=[p.PLACEMENT])(lambda dag: dag)
    Policy("in order", passes=[choose(p.PLACEMENT), needy])
    with pytest.raises(PlanError, match="needs placement, set by no earlier pass"):
        Policy("out of order", passes=[needy, choose(p.PLACEMENT)])
    with pytest.raises(PlanError, match="declared with @annotates or @reshapes"):
        Policy("undeclared", passes=[lambda dag: dag])
    with pytest.raises(PlanError, match="declared with @adapts"):
        Policy("mixed up", runtime_passes=[needy])
    with pytest.raises(PlanError, match="takes the properties it writes"):
        annotates(lambda dag: dag)
