"""The user's own names for steps: `Write`, not `Write/Write/WriteImpl/WriteBundles`."""

import apache_beam as beam
from apache_beam.portability.api import beam_runner_api_pb2 as proto

from onyx_beam_runner.model.properties import SINK_ROLE, SinkRole
from onyx_ir.plan import Stage

# Beam's classes whose insides the user wrote: chains, `@ptransform_fn` and YAML.
_WRAPPERS = (b"apache_beam.transforms.ptransform.", b"apache_beam.yaml.yaml_transform.")


class StepNames:
    def __init__(self, pipeline: proto.Pipeline) -> None:
        self._owners: dict[str, str] = {}
        transforms = pipeline.components.transforms
        todo = [(root, "") for root in pipeline.root_transform_ids]
        while todo:
            transform_id, owner = todo.pop()
            transform = transforms[transform_id]
            self._owners[transform.unique_name] = owner or transform.unique_name
            if not owner and _is_beams(transform):
                owner = transform.unique_name
            todo += [(child, owner) for child in transform.subtransforms]

    def of(self, vertex_name: str) -> str:
        """Passes name the vertices that they add after the step that they serve."""
        name = vertex_name
        while name and name not in self._owners:
            name = name.rpartition("/")[0]
        return self._owners[name] if name else vertex_name

    def of_stage(self, stage: Stage) -> list[str]:
        names = list(dict.fromkeys(self.of(vertex.name) for vertex in stage.vertices))
        return [f"{names[0]} ({chore})"] if (chore := self.chore_of(stage)) else names

    def chore_of(self, stage: Stage) -> str | None:
        """What a stage does for a file sink, if that housekeeping is all that it does."""
        if len({self.of(vertex.name) for vertex in stage.vertices}) > 1:
            return None
        if any(vertex.get(SINK_ROLE, None) is SinkRole.PREPARES for vertex in stage.vertices):
            return "prepare"
        return "publish" if stage.final else None


def _is_beams(transform: proto.PTransform) -> bool:
    kind = transform.annotations.get("python_type", b"")
    if not kind.startswith(_WRAPPERS):
        return bool(kind.startswith(b"apache_beam."))
    # Beam writes some of its own, such as `Distinct`, with `@ptransform_fn` too.
    items = (proto.LabelledPayload.FromString(item.payload) for item in transform.display_data)
    return any(item.key == "fn" and item.string_value in vars(beam) for item in items)
