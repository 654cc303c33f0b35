"""The plan as text, with the pass behind each property."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from onyx_ir import properties as p
from onyx_ir.dag import MAIN
from onyx_ir.plan import Plan, Stage
from onyx_ir.properties import Pattern, Property, Setting
from onyx_ir.runtime_passes import RuntimePass

_Settings = Mapping[Property[Any], Setting]


def explain(plan: Plan, runtime_passes: Iterable[RuntimePass] = ()) -> str:
    runtime_passes = tuple(runtime_passes)
    slots = ", ".join(f"{count} {kind}" for kind, count in plan.resources.slots.items())
    lines = [f"Slots: {slots}"]
    for stage in plan.stages:
        lines += ["", *_stage_lines(plan, stage, runtime_passes)]
    lines += _idle_settings(plan)
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """Escapes control characters, so that a user's step name cannot drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _stage_lines(plan: Plan, stage: Stage, runtime_passes: Iterable[RuntimePass]) -> Iterator[str]:
    shared = stage.shared_settings
    yield f"Stage {stage.id}  [{shared[p.STAGE].origin}]"
    yield from _setting_lines({k: v for k, v in shared.items() if k != p.STAGE}, "  ")
    revisers = [step.name for step in runtime_passes if not step.writes & stage.locked]
    if revisers and stage.pattern is Pattern.SHUFFLE:
        yield f"  revised once its input is measured  [{', '.join(revisers)}]"
    names = {vertex.id: vertex.name for vertex in stage.vertices}
    parents = {edge.dst: edge.src for edge in stage.edges}
    previous = None
    for vertex in stage.vertices:
        parent = parents.get(vertex.id)
        after = f"  (after {names[parent]})" if parent is not None and parent != previous else ""
        yield f"  step {vertex.name}{after}"
        own = {k: v for k, v in vertex.settings.items() if k not in shared}
        yield from _setting_lines(own, "    ")
        yield from _input_lines(plan, stage, vertex.id)
        previous = vertex.id


def _input_lines(plan: Plan, stage: Stage, vertex: int) -> Iterator[str]:
    earlier: list[str] = []
    for found in stage.inputs:
        if (edge := found.edge).dst == vertex:
            producer = plan.stages[plan.channels[found.channel].producer]
            name = next(source.name for source in producer.vertices if source.id == edge.src)
            kind = "input" if edge.port == MAIN else "side input"
            lines = list(_setting_lines(edge.settings, "      "))
            yield f"    {kind} from stage {producer.id}, {name}"
            yield from ["      as above"] if lines == earlier else lines
            earlier = lines


def _setting_lines(settings: _Settings, margin: str) -> Iterator[str]:
    """A line for each pass and reason. A reason of several lines goes below."""
    by_origin: dict[tuple[str, str], list[str]] = defaultdict(list)
    for prop, setting in settings.items():
        value = {"True": "yes", "False": "no"}.get(text := str(setting.value), text)
        by_origin[setting.origin, setting.reason].append(f"{prop}: {value}")
    for (origin, reason), values in by_origin.items():
        is_inline = reason and "\n" not in reason
        yield f"{margin}{', '.join(values)}  [{origin}{f': {reason}' if is_inline else ''}]"
        if reason and not is_inline:
            yield from (f"{margin}  {line.strip()}" for line in reason.split("\n"))


def _idle_settings(plan: Plan) -> Iterator[str]:
    """No data is stored or moved inside a stage, which a pass's author may not expect."""
    crossing = [found.edge for stage in plan.stages for found in stage.inputs]
    used = {(s.set_by, prop) for edge in crossing for prop, s in edge.settings.items()}
    fused = (edge.settings.items() for stage in plan.stages for edge in stage.edges)
    locked = {(s.set_by, k): None for found in fused for k, s in found if s.locked}
    for origin, prop in locked:
        if prop != p.PATTERN and (origin, prop) not in used:
            yield ""
            yield f"Unused: {origin} set {prop} only on edges inside a stage, where no data moves."
