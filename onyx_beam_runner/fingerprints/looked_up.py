"""In the driver: digests of what tasks have looked up by name."""

import functools
import os
import secrets
import sys
from collections.abc import Mapping

from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.fingerprints.lookups import ANY_VARIABLE, VARIABLE
from onyx_beam_runner.fingerprints.parts import graph_digest, joined
from onyx_beam_runner.fingerprints.surroundings import Surroundings
from onyx_beam_runner.fingerprints.user_code import PartFinder, is_drivers_id
from onyx_beam_runner.shipping.state.ownership import Ownership


class LookedUp:
    """It takes the keys of a `LookupRecorder`."""

    def __init__(self, options: PipelineOptions) -> None:
        self._options, self._variables = options, dict(os.environ)
        self.digest = functools.cache(self._digest)

    def first_changed(self, digests: Mapping[str, str]) -> str | None:
        changed = (key for key, old in digests.items() if self.digest(key) != old)
        return next((f"{_words(key)} changed" for key in changed), None)

    def _digest(self, key: str) -> str:
        kind, _, name = key.partition(":")
        if kind != VARIABLE:
            return self._of_code(*name.split(":"))
        value = self._variables.get(name)
        if value and is_drivers_id(name, value):
            return "the driver"
        return joined([ascii(sorted(self._variables.items()) if key == ANY_VARIABLE else value)])

    def _of_code(self, module: str, name: str) -> str:
        value: object = sys.modules.get(module)
        for attribute in name.split("."):
            value = getattr(value, attribute, None)
        finder = PartFinder(Ownership())
        parts = Surroundings(finder, self._options).of([finder.part(name, value)])
        return secrets.token_hex() if any(part.doubt for part in parts) else graph_digest(parts)


def _words(key: str) -> str:
    kind, _, name = key.partition(":")
    if kind == VARIABLE:
        return f"the environment variable {name}" if name else "the environment"
    return f"{name.replace(':', '.').removeprefix('__main__.')}, which a pickle names,"
