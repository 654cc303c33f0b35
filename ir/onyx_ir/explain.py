"""The plan as text, with the pass behind each property."""

from collections.abc import Iterable, Iterator

from onyx_ir.dag import MAIN, Node
from onyx_ir.plan import Plan, Stage
from onyx_ir.properties import STAGE, Setting
from onyx_ir.runtime_passes import RuntimePass


def explain(plan: Plan, runtime_passes: Iterable[RuntimePass] = ()) -> str:
    names = {vertex.id: vertex.name for stage in plan.stages for vertex in stage.vertices}
    slots = ", ".join(f"{count} {kind}" for kind, count in plan.resources.slots.items())
    lines = [f"Slots: {slots}"]
    if passes := ", ".join(step.name for step in runtime_passes):
        lines.append(f"Run-time passes, before each stage that follows a shuffle: {passes}")
    for stage in plan.stages:
        lines += ["", *_stage_lines(stage)]
        for found in stage.inputs:
            edge, producer = found.edge, plan.channels[found.channel].producer
            kind = "input" if edge.port == MAIN else "side input"
            lines.append(f"  {kind} from stage {producer}: {names[edge.src]} -> {names[edge.dst]}")
            lines += _setting_lines(edge, "    ")
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Escapes control characters, so that a user's step name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _stage_lines(stage: Stage) -> Iterator[str]:
    first = stage.vertices[0]
    shared = {
        prop: setting
        for prop, setting in first.settings.items()
        if all(vertex.get(prop, setting.value) == setting.value for vertex in stage.vertices)
    }
    yield f"Stage {stage.id}  [{shared[STAGE].set_by}]"
    yield from (f"  {_line(prop.name, found)}" for prop, found in shared.items() if prop != STAGE)
    for vertex in stage.vertices:
        yield f"  step {vertex.name}"
        own = {prop: found for prop, found in vertex.settings.items() if prop not in shared}
        yield from _setting_lines(Node(id=vertex.id, settings=own), "    ")


def _setting_lines(node: Node, indent: str) -> Iterator[str]:
    for prop, setting in node.settings.items():
        yield from (indent + line for line in _line(prop.name, setting).split("\n"))


def _line(name: str, setting: Setting) -> str:
    origin = setting.set_by or "the pipeline"
    return f"{name}: {setting.value}  [{origin}{': ' if setting.reason else ''}{setting.reason}]"
