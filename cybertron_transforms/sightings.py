"""Finds the copies of a consumer's DoFns that another runner has unpickled in this process.

Each step is pickled on its own, so the decoder has no reference to the objects that it must guard.
A tag on each DoFn reports them as they are loaded.
"""

import uuid
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from cybertron_transforms.compat.parts import copied_as_a_step
from cybertron_transforms.readers import Step
from cybertron_transforms.usercode.guards import StepObjects

_loaded: dict[tuple[str, str], "weakref.WeakSet[_Tag]"] = defaultdict(weakref.WeakSet)


class Sightings:
    """The DoFns of one consumer. A pickled copy of this finds the same ones."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex

    def tag(self, step: Step) -> bool:
        """Tags the step's DoFn. False if the tag would be lost when it is pickled."""
        attribute = f"_cybertron {self._name} {step.label}"
        vars(step.dofn)[attribute] = _Tag((self._name, step.label), step.objects)
        try:
            copy = vars(copied_as_a_step(step.dofn)).pop(attribute, None)
        except Exception:
            copy = None
        if copy is None:
            del vars(step.dofn)[attribute]
        else:
            _loaded[copy.key].discard(copy)
        return copy is not None

    def steps(self, labels: Sequence[str]) -> list[dict[str, StepObjects]]:
        """Tables of steps by label that cover every copy. None at all if a step has no copy."""
        copies = {label: [tag.step for tag in _loaded[self._name, label]] for label in labels}
        if not all(copies.values()):
            return []
        count = max(map(len, copies.values()), default=1)
        return [{label: of[i % len(of)] for label, of in copies.items()} for i in range(count)]


class _Tag:
    def __init__(self, key: tuple[str, str], step: StepObjects) -> None:
        self.key, self.step = key, step

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _loaded[self.key].add(self)
