"""Sparing Beam from reading the signatures of its own methods again and again.

It reads those of all a DoFn's methods each time that it asks whether the DoFn has state. That is
thousands of times for a small pipeline, and nearly all are inherited from Beam.
"""

from functools import cache
from inspect import Signature
from types import FunctionType, MethodType
from typing import Any

from apache_beam.transforms import core
from apache_beam.typehints.decorators import get_signature


def remember_signatures() -> None:
    core.get_signature = _signature


def _signature(given: Any) -> Signature:
    if type(given) is MethodType and _is_beams(given.__func__):
        return _signature_when_bound(given.__func__)
    return get_signature(given)  # type: ignore[no-any-return]


def _is_beams(function: Any) -> bool:
    """Not one that Beam makes for a transform, which may stand for the user's function."""
    return (
        type(function) is FunctionType
        and function.__globals__.get("__name__", "").startswith("apache_beam.")
        and "<locals>" not in function.__code__.co_qualname
    )


@cache
def _signature_when_bound(function: FunctionType) -> Signature:
    return get_signature(MethodType(function, object()))  # type: ignore[no-any-return]
