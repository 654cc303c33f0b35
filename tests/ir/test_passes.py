"""The default passes and the uniform policies, judged by the plans that they give."""

import random
from textwrap import dedent

import pytest

from onyx_ir import properties as p
from onyx_ir.built_in_policies import DISK, PUSH
from onyx_ir.collection import Collector, with_collector
from onyx_ir.dag import MAIN
from onyx_ir.errors import PlanError
from onyx_ir.explain import explain
from onyx_ir.passes.declaration import annotates
from onyx_ir.runtime_passes import DEFAULT_RUNTIME_PASSES
from tests.support.graphs import choose, final, graph, outline, planned


def test_the_explained_plan_names_the_pass_behind_each_property():
    dag = graph("read -> split => count -> write", "count -> log")
    plan = planned(dag, choose(p.PARALLELISM, read=3), *PUSH.passes, *DISK.passes)
    assert explain(plan, DEFAULT_RUNTIME_PASSES) == dedent("""\
        Slots: 2 reserved

        Stage 0  [fuse_stages]
          parallelism: 3  [chosen]
          placement: any  [place_anywhere]
          min tasks: 4  [fill_the_slots]
          schedule group: 0  [finalise_last]
          step read
          step split

        Stage 1  [fuse_stages]
          placement: any  [place_anywhere]
          min tasks: 4  [fill_the_slots]
          parallelism: 4  [propagate_parallelism]
          schedule group: 0  [finalise_last]
          revised once its input is measured  [size_by_bytes, balance_by_bytes]
          step count
            input from stage 0, split
              pattern: shuffle  [the pipeline]
              dataflow: push  [push_shuffles]
              data store: disk  [store_on_disk]
              partitioner: HashPartitioner, partitions: 64, key assignment: EvenRanges  [partition_shuffles]
              used data: discard, caching: no, compression: lz4  [default_transfers]
          step write
          step log  (after count)""")  # noqa: E501


def test_the_explained_plan_points_out_a_setting_that_does_nothing():
    plan = planned(graph("a -> b => c"), choose(p.DATA_STORE, b="disk"))
    assert explain(plan).splitlines()[-1].startswith("Unused: chosen set data store only on edges")


def test_a_reason_cannot_drive_the_terminal():
    @annotates(p.PARALLELISM)
    def noisy(dag):
        return dag.annotated(p.PARALLELISM, {dag.vertices[0]: 1}, "one\x1b[2J\ntwo\r")

    assert "[noisy]\n    one\\x1b[2J\n    two\n" in explain(planned(graph("a"), noisy))


@pytest.mark.parametrize(
    ("chains", "passes", "stages"),
    [
        (["a -> b -> c", "b -> d"], [], "a b c d x1"),
        (["a => b ~> c >> d"], [], "a x1, b x4 shuffle, c x8 shuffle, d x1 many-to-one"),
        (["a -> b", "s *> b"], [], "a b x1, s x1"),
        (["a -> b", "a => s *> b"], [], "a x1, b x1 one-to-one, s x4 shuffle"),
        (["a -> b -> c"], [choose(p.PARALLELISM, a=3)], "a b c x3"),
        (["a -> b -> c"], [choose(p.PARALLELISM, b=3)], "a x1, b c x3 shuffle"),
        (["a -> b"], [choose(p.PARALLELISM, a=3, b=3)], "a b x3"),
        (["a >> b -> c"], [choose(p.PARALLELISM, c=1)], "a x1, b c x1 many-to-one"),
        # Run-time passes may give `b` another count than the 4 that `c` must have.
        (["a => b -> c"], [choose(p.PARALLELISM, c=4)], "a x1, b x4 shuffle, c x4 shuffle"),
        (["a -> b"], [choose(p.PLACEMENT, b="reserved")], "a x1, b x1 one-to-one"),
        (["a -> b -> c"], [choose(p.STAGE, b=0)], "a x1, b c x1 one-to-one"),
        (["a -> b -> c"], [choose(p.SCHEDULE_GROUP, b=5)], "a x1, b c x1 one-to-one"),
        (["a ~> b"], [choose(p.PATTERN, b="one-to-one")], "a b x1"),
    ],
)
def test_stages(chains, passes, stages):
    assert outline(planned(graph(*chains), *passes)) == stages


def test_publishing_runs_after_every_chosen_group_and_reads_from_the_master():
    dag = graph("a >> publish", "other")
    plan = planned(dag, final("publish"), choose(p.SCHEDULE_GROUP, other=3), *DISK.passes)
    groups = {stage.name: stage.schedule_group for stage in plan.stages}
    assert groups == {"a": 0, "other": 3, "publish": 4}
    assert [channel.store for channel in plan.channels] == ["master"]


def test_a_shuffle_made_for_a_task_count_follows_the_policy():
    passes = (*PUSH.passes, *DISK.passes, choose(p.PARALLELISM, b=2))
    [channel] = planned(graph("a -> b"), *passes).channels
    assert (channel.pattern, channel.dataflow, channel.store) == ("shuffle", "push", "disk")


def test_the_inputs_of_a_vertex_share_what_was_chosen_for_one():
    plan = planned(graph("a => c", "b => c"), choose(p.PARTITIONS, c=5))
    assert [channel.partitions for channel in plan.channels] == [5, 5]


def test_broadcasts_of_one_output_share_a_channel():
    [channel] = planned(graph("s *> b", "s *> d", "a -> b", "c -> d")).channels
    assert len(channel.consumers) == 2 and channel.caching


def test_a_collector_stays_with_its_producer_even_at_the_end_of_a_full_stage():
    dag = graph(" -> ".join(f"v{n}" for n in range(100)) + " => group")
    dag = with_collector(dag, *dag.shuffles(), Collector("count", int, max))
    assert [len(stage.vertices) for stage in planned(dag).stages] == [101, 1]
    with pytest.raises(PlanError, match=r"collector 'group/Collect\(count\)' must share the stage"):
        planned(dag, choose(p.STAGE, **{"group/Collect(count)": 7}))


@pytest.mark.parametrize("seed", range(60))
def test_any_graph_becomes_stages_that_can_run_in_order(seed):
    rng = random.Random(seed)
    names = [f"v{n}" for n in range(rng.randrange(2, 16))]
    chains = [names[0]]
    for at, name in enumerate(names[1:], 1):
        arrow = rng.choice(["->", "->", "->", "=>", "~>"])
        sources = rng.choices(names[:at], k=1 if arrow == "->" else rng.randrange(3))
        chains += [name, *(f"{source} {arrow} {name}" for source in sources)]
        chains += [f"{side} *> {name}" for side in rng.choices(names[:at], k=rng.randrange(2))]
    counts = {name: rng.choice([1, 4]) for name in rng.sample(names, 2)}
    places = dict.fromkeys(rng.sample(names, 2), "reserved")
    cuts = {name: number for number, name in enumerate(rng.sample(names, 2))}
    passes = choose(p.PARALLELISM, **counts), choose(p.PLACEMENT, **places), choose(p.STAGE, **cuts)
    dag = graph(*chains)
    plan = planned(dag, *passes)
    stage_of = {vertex.name: stage for stage in plan.stages for vertex in stage.vertices}
    assert sum(len(stage.vertices) for stage in plan.stages) == len(stage_of) == len(names)
    assert sum(len(stage.edges) + len(stage.inputs) for stage in plan.stages) == len(dag.edges)
    for name, count in counts.items():
        assert stage_of[name].parallelism == count and p.PARALLELISM in stage_of[name].locked
    assert all(stage_of[name].placement == "reserved" for name in places)
    assert all(stage_of[name].vertices[0].name == name for name in cuts)
    for stage in plan.stages:
        assert all(edge[p.PATTERN] == "one-to-one" for edge in stage.edges)
        for found in stage.inputs:
            producer = plan.stages[plan.channels[found.channel].producer]
            assert producer.id < stage.id
            assert found.edge.port != MAIN or found.edge.dst == stage.vertices[0].id
            if found.edge[p.PATTERN] == "one-to-one":
                assert producer.parallelism == stage.parallelism
