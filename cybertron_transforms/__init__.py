"""Cybertron for Apache Beam: shuffle only what the consuming DoFn can observe.

`GroupAndConsume` works on any runner. A runner that wants to do the same for every edge calls
`plan_edge` in the driver and builds a `Codec` from the plan in each worker.
"""

import importlib
from typing import TYPE_CHECKING, Any

from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.readers import Combiner, OpaqueReader, Shuffle, Step
from cybertron_transforms.techniques import Techniques

if TYPE_CHECKING:
    from cybertron_transforms.codec import Codec
    from cybertron_transforms.planner import plan_edge
    from cybertron_transforms.transform import GroupAndConsume

__all__ = [
    "Codec",
    "Combiner",
    "GroupAndConsume",
    "OpaqueReader",
    "ShrinkPlan",
    "Shuffle",
    "Step",
    "Techniques",
    "plan_edge",
]

# Loaded on first use, so that a worker does not import the analysis.
_MODULES = {"Codec": "codec", "GroupAndConsume": "transform", "plan_edge": "planner"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
