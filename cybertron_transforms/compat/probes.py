"""Probes: small experiments that tell whether the installed Beam works as our code assumes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import apache_beam as beam


@dataclass
class Probe:
    """True if its check returns true. The check runs once, when it is first asked."""

    subject: str
    check: Callable[[], object]

    def __bool__(self) -> bool:
        return self._holds

    def __str__(self) -> str:
        return f"Apache Beam {beam.__version__} has changed {self.subject}"

    @cached_property
    def _holds(self) -> bool:
        try:
            return bool(self.check())
        except Exception:
            logging.getLogger(__name__).debug("%s", self, exc_info=True)
            return False


def probe(subject: str) -> Callable[[Callable[[], object]], Probe]:
    """Makes a probe of a function. `subject` completes "Apache Beam has changed ..."."""
    return partial(Probe, subject)
