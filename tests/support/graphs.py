"""Small graphs, written as lines such as `a => b`."""

from onyx_beam_runner.planning.pass_list import LAYOUT_PASSES, SIZING_PASSES
from onyx_ir import properties as p
from onyx_ir.dag import MAIN, Dag, Edge, Vertex, with_pattern
from onyx_ir.passes.declaration import annotates
from onyx_ir.plan import expand
from onyx_ir.policy import optimise
from onyx_ir.properties import Pattern
from onyx_ir.resources import Resources

TWO_SLOTS = Resources({"reserved": 2})
_ARROWS = {
    "->": (Pattern.ONE_TO_ONE, MAIN, False),
    "=>": (Pattern.SHUFFLE, MAIN, True),
    "~>": (Pattern.SHUFFLE, MAIN, False),
    "*>": (Pattern.BROADCAST, "side", False),
    ">>": (Pattern.MANY_TO_ONE, MAIN, True),
}


def graph(*chains, resources=TWO_SLOTS):
    """Builds a graph from lines of vertex names joined by the arrows in `_ARROWS`."""
    vertices, edges = {}, []
    for words in map(str.split, chains):
        for name in words[::2]:
            vertices.setdefault(name, Vertex(id=len(vertices), name=name))
        for src, arrow, dst in zip(words[::2], words[1::2], words[2::2], strict=False):
            pattern, port, keyed = _ARROWS[arrow]
            ends = {"src": vertices[src].id, "dst": vertices[dst].id}
            edge = Edge(id=1000 + len(edges), port=port, keyed=keyed, **ends)
            edges.append(with_pattern(edge, pattern))
    return Dag(tuple(vertices.values()), tuple(edges), resources)


def choose(prop, **values):
    """A pass that sets a property on the named vertices, or on the first edge into each."""

    @annotates(prop)
    def chosen(dag):
        nodes = {v.name: dag.edges_into(v)[:1] if prop.on == "edge" else [v] for v in dag.vertices}
        return dag.annotated(prop, {nodes[name][0]: value for name, value in values.items()})

    return chosen


def planned(dag, *passes):
    return expand(optimise(dag, [*passes, *SIZING_PASSES, *LAYOUT_PASSES]))


def outline(plan):
    """Each stage as its steps, task count and how its main input arrives."""
    words = ([*(v.name for v in s.vertices), f"x{s.parallelism}", s.pattern] for s in plan.stages)
    return ", ".join(sorted(" ".join(filter(None, stage)) for stage in words))


def final(*names):
    return choose(p.FINAL, **dict.fromkeys(names, True))
