"""Whether steps run in generated loops, or one element at a time through Beam's DoFn runner."""

from onyx_ir.dag import Dag
from onyx_ir.passes.declaration import annotates
from onyx_ir.policy import Policy
from onyx_ir.properties import Property

# Permission only: a step that asks for its window, timestamp or state still goes through Beam.
COMPILATION: Property[bool] = Property("compilation", bool, "vertex")


@annotates(COMPILATION)
def compile_plain_steps(dag: Dag) -> Dag:
    return dag.defaulted(COMPILATION, dict.fromkeys(dag.vertices, True))


@annotates(COMPILATION)
def compile_nothing(dag: Dag) -> Dag:
    return dag.annotated(COMPILATION, dict.fromkeys(dag.vertices, False))


INTERPRET = Policy("interpret", "Run every step on Beam's own code.", [compile_nothing])
