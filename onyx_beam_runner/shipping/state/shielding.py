"""Keeping the script's patches away from the code that runs a job in parallel.

With `time.sleep` mocked, a worker's timers would spin. With `uuid.uuid4` fixed, all the tasks of a
sink would write to one temporary file.
"""

import builtins
import sys
from collections.abc import Collection
from types import ModuleType

from onyx_beam_runner.shipping.state.patches import PatchSite

_NEED_UNIQUE_NAMES = ("apache_beam.io.", "apache_beam.transforms.util", "onyx_beam_runner.")


def shield_from(places: Collection[PatchSite]) -> None:
    """Gives that code its own copies of the modules that are about to be patched."""
    for name in {place.module for place in places if not place.holder} & sys.modules.keys():
        patched, unpatched = sys.modules[name], ModuleType(name)
        vars(unpatched).update(vars(patched))
        shielded = ("onyx_runtime.", *(_NEED_UNIQUE_NAMES if name == "uuid" else ()))
        for scope in [vars(m) for found, m in sys.modules.items() if found.startswith(shielded)]:
            scope.update({key: unpatched for key, value in scope.items() if value is patched})
            if patched is builtins:
                names = {place.name for place in places if place.module == name} - scope.keys()
                scope.update({key: vars(builtins)[key] for key in names & vars(builtins).keys()})
