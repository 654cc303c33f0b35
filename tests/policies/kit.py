"""Policies made on the spot, small jobs to try them on, and questions about a finished run."""

import json
import random
import zlib
from itertools import count

import apache_beam as beam

from onyx_beam_runner.extend import Policy, annotates

_numbers = count()


def policy(*passes, **parts):
    """The flag that loads it."""
    name = f"POLICY_{next(_numbers)}"
    globals()[name] = Policy(name, passes=passes, **parts)
    return f"--onyx_policy={__name__}:{name}"


def setting(prop, value, step):
    """A pass that sets a property on the named step, or on the edges into it."""

    @annotates(prop)
    def users_pass(dag):
        nodes = [vertex for vertex in dag.vertices if vertex.name == step]
        assert nodes, [vertex.name for vertex in dag.vertices]
        if prop.on == "edge":
            nodes = [edge for vertex in nodes for edge in dag.edges_into(vertex)]
            nodes = [edge for edge in nodes if edge.port] or nodes
        return dag.annotated(prop, dict.fromkeys(nodes, value))

    return users_pass


def executors(folder, *entries):
    path = folder / "executors.json"
    path.write_text(json.dumps(entries))
    return f"--onyx_executors={path}"


def stage_of(done, step):
    [stage] = [s for s in done.result.record.plan.stages if step in (v.name for v in s.vertices)]
    return stage


def attempts_of(done, step):
    stage = stage_of(done, step).id
    return [found for name, found in done.result.record.attempts.items() if name.stage == stage]


def types_running(done, step):
    known = done.result.record.executors
    return {known[found.executor].spec.type for found in attempts_of(done, step)}


def sums(pipeline):
    return (
        pipeline
        | "Start" >> beam.Impulse()
        | "Numbers" >> beam.FlatMap(lambda _: range(200))
        | "Spread" >> beam.Reshuffle()
        | "Double" >> beam.Map(lambda n: 2 * n)
        | "Key" >> beam.Map(lambda n: (n % 50, n))
        | "Group" >> beam.GroupByKey()
        | "Sum" >> beam.MapTuple(lambda key, values: (key, sum(values)))
        | "Last" >> beam.Map(tuple)
    )


SUMS = [(key, sum(range(key, 400, 50))) for key in range(0, 50, 2)]


def noise(seed, records=500, keys=40):
    """Half a megabyte that will not compress."""
    rng = random.Random(seed)
    return [(number % keys, rng.randbytes(1000)) for number in range(records)]


def checksum(key, values):
    return key, sum(map(zlib.crc32, values))


def grouped_noise(pipeline, producers=4, **shape):
    return (
        pipeline
        | "Seeds" >> beam.Create(range(producers))
        | "Noise" >> beam.FlatMap(noise, **shape)
        | "Group" >> beam.GroupByKey()
        | "Check" >> beam.MapTuple(checksum)
    )


def noise_checksums(producers=4, **shape):
    groups = {}
    for key, value in (pair for seed in range(producers) for pair in noise(seed, **shape)):
        groups.setdefault(key, []).append(value)
    return sorted(checksum(*group) for group in groups.items())
