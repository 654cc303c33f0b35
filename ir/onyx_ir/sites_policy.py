"""The `sites` policy: little crosses between sites, and no link is left with too much."""

from dataclasses import replace

from onyx_ir import properties as p
from onyx_ir.dag import Dag, Vertex
from onyx_ir.early_merging import with_early_merge
from onyx_ir.partitioning import HeaviestFirst, Listed
from onyx_ir.passes.declaration import annotates, reshapes
from onyx_ir.plan import Stage
from onyx_ir.properties import Dataflow, Pattern
from onyx_ir.runtime_passes import Statistics, adapts
from onyx_ir.sites import quickest_homes

# Less than this is not worth keeping from idle slots elsewhere: a few records may be slow work.
_LEAST_PLACED_BYTES = 16 << 10


@reshapes(p.WITHIN_SITES, p.IS_PARTIAL)
def merge_within_sites(dag: Dag) -> Dag:
    """Has each site merge its own accumulators, so that a key crosses once from each."""
    for vertex in dag.vertices if len(dag.resources.sites) > 1 else ():
        if p.MERGES_PARTS in vertex and _is_free_to_move(vertex):
            dag, edges = with_early_merge(dag, vertex)
            dag = dag.annotated(p.WITHIN_SITES, dict.fromkeys(edges, True), "it merges early")
    return dag


@annotates(p.KEEPS_SITE, p.WITHIN_SITES, p.RELAYED)
def stay_within_sites(dag: Dag) -> Dag:
    if len(dag.resources.sites) < 2:
        return dag
    keyless = [edge for edge in dag.shuffles() if not edge.keyed]
    broadcasts = [edge for edge in dag.edges if edge[p.PATTERN] is Pattern.BROADCAST]
    return (
        dag.defaulted(p.KEEPS_SITE, dict.fromkeys(dag.vertices, True))
        .defaulted(p.WITHIN_SITES, dict.fromkeys(keyless, True), "any task may take any record")
        .defaulted(p.RELAYED, dict.fromkeys(broadcasts, True), "it crosses once")
    )


@annotates(p.FETCHED_AHEAD)
def fetch_ahead(dag: Dag) -> Dag:
    """Has each task of a shuffle use all its links at once, and while it computes."""
    shuffles = dag.shuffles() if len(dag.resources.sites) > 1 else ()
    return dag.defaulted(p.FETCHED_AHEAD, dict.fromkeys(shuffles, True), "no link stands idle")


@adapts(p.PARALLELISM, p.KEY_ASSIGNMENT, p.TASK_SITES)
def place_by_links(stage: Stage, statistics: Statistics) -> Stage:
    """Reads each partition where the links allow the shuffle to end soonest."""
    sites, held = statistics.resources.sites, statistics.bytes_by_site
    edge = stage.main_inputs[0].edge
    is_placed = stage.site or edge.get(p.WITHIN_SITES, False) or edge[p.DATAFLOW] is Dataflow.PUSH
    if is_placed or sum(sum(held.get(name, ())) for name in sites) < _LEAST_PLACED_BYTES:
        return stage
    nothing = [0] * len(statistics.bytes)
    homes = quickest_homes([held.get(name, nothing) for name in sites], list(sites.values()))
    weights = [a + b for a, b in zip(statistics.bytes, statistics.records, strict=True)]
    shares: list[list[int]] = []
    task_sites: list[str] = []
    for number, (name, site) in enumerate(sites.items()):
        own = [one for one, home in enumerate(homes) if home == number and weights[one]]
        by_size = stage.parallelism * sum(weights[one] for one in own) / sum(weights)
        tasks = site.tasks_for(by_size, len(own))
        found = HeaviestFirst([weights[one] for one in own]).assign(range(len(own)), tasks)
        shares += [[own[position] for position in share] for share in found]
        task_sites += [name] * tasks
    shares[0] = sorted([*shares[0], *(one for one, weight in enumerate(weights) if not weight)])
    return replace(
        stage, parallelism=len(shares), assignment=Listed(shares), task_sites=tuple(task_sites)
    )


def _is_free_to_move(vertex: Vertex) -> bool:
    return not any(map(vertex.is_locked, (p.SITE, p.PLACEMENT, p.PARALLELISM, p.STAGE)))
