"""Policies: named bundles of passes, and the order in which passes run."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onyx_ir import properties as p
from onyx_ir.dag import Dag
from onyx_ir.errors import PlanError
from onyx_ir.integrity import check_integrity
from onyx_ir.passes.declaration import Pass, check_order
from onyx_ir.runtime_passes import RuntimePass

# What a graph has before any policy sees it.
_GIVEN = (p.PATTERN, p.FINAL)


@dataclass(frozen=True)
class Policy:
    """Its passes run first, and the default passes then fill in what is still unset.

    Its run-time passes run after the default ones. `plugins` holds classes that implement the
    runtime's interfaces: data stores, a scheduler, a scheduling policy, a message environment.
    """

    name: str
    summary: str = ""
    passes: Sequence[Pass] = ()
    runtime_passes: Sequence[RuntimePass] = ()
    plugins: Sequence[type] = ()

    def __post_init__(self) -> None:
        for steps, kind, decorator in (
            (self.passes, Pass, "@annotates or @reshapes"),
            (self.runtime_passes, RuntimePass, "@adapts"),
        ):
            if not isinstance(steps, Sequence) or not all(isinstance(s, kind) for s in steps):
                raise PlanError(
                    f"Policy {self.name} needs a list of passes declared with {decorator}, "
                    f"not {steps!r}."
                )
        check_order(self.passes, _GIVEN)


def optimise(dag: Dag, passes: Iterable[Pass]) -> Dag:
    passes = tuple(passes)
    check_order(passes, _GIVEN)
    check_integrity(dag)
    for step in passes:
        dag = step(dag)
    return dag
