"""Defaults for how data crosses an edge."""

from onyx_ir import properties as p
from onyx_ir.dag import Dag
from onyx_ir.partitioning import EvenRanges, HashPartitioner, SpreadPartitioner
from onyx_ir.passes.declaration import annotates
from onyx_ir.properties import Compression, Dataflow, Pattern, Store, UsedData

# Many partitions a task let run-time passes balance; too many make frames tiny.
_PARTITIONS_PER_TASK = 16
_MANY_PARTITIONS = 1024


@annotates(p.PARTITIONER, p.PARTITIONS, p.KEY_ASSIGNMENT, requires=[p.PARALLELISM])
def partition_shuffles(dag: Dag) -> Dag:
    partitioners, counts, assignments = {}, {}, {}
    for edge in dag.shuffles():
        consumer = dag.vertex(edge.dst)
        tasks = consumer[p.PARALLELISM]
        partitioners[edge] = HashPartitioner() if edge.keyed else SpreadPartitioner()
        counts[edge] = max(min(max(tasks, 4) * _PARTITIONS_PER_TASK, _MANY_PARTITIONS), tasks)
        assignments[edge] = EvenRanges()
    dag = dag.defaulted(p.PARTITIONER, partitioners).defaulted(p.PARTITIONS, counts)
    return dag.defaulted(p.KEY_ASSIGNMENT, assignments)


@annotates(p.DATA_STORE, p.DATAFLOW, p.USED_DATA, p.CACHING, p.COMPRESSION, requires=[p.PATTERN])
def default_transfers(dag: Dag) -> Dag:
    """Pull from memory that spills. A network repays stronger compression than loopback."""
    codec = Compression.ZSTD if dag.resources.networked else Compression.LZ4
    return (
        dag.defaulted(p.DATA_STORE, dict.fromkeys(dag.edges, Store.SPILLING))
        .defaulted(p.DATAFLOW, dict.fromkeys(dag.edges, Dataflow.PULL))
        .defaulted(p.USED_DATA, dict.fromkeys(dag.edges, UsedData.DISCARD))
        .defaulted(p.CACHING, {edge: edge[p.PATTERN] is Pattern.BROADCAST for edge in dag.edges})
        .defaulted(p.COMPRESSION, dict.fromkeys(dag.edges, codec))
    )
