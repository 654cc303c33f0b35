"""A pass and its policy: steps with "Serial" in their name never run two tasks at once.

--onyx_policy=examples.extensions.serial_steps:POLICY
"""

from onyx_beam_runner.extend import Dag, Policy, annotates, properties


@annotates(properties.PARALLELISM)
def run_marked_steps_alone(dag: Dag) -> Dag:
    marked = [vertex for vertex in dag.vertices if "Serial" in vertex.name]
    return dag.annotated(properties.PARALLELISM, dict.fromkeys(marked, 1), "its name says so")


POLICY = Policy("serial steps", "Give marked steps a single task.", [run_marked_steps_alone])
