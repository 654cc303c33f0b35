"""Runs Apache Beam pipelines on every core, with `--runner=OnyxRunner`."""

# Python imports this package at every start-up, for the hook: not even `typing` may load here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from onyx_beam_runner.runner import OnyxRunner

__all__ = ["OnyxRunner"]

PRELOAD = "onyx_beam_runner.engine.preload"


def __getattr__(name: str) -> object:
    if name != "OnyxRunner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from onyx_beam_runner.runner import OnyxRunner

    return OnyxRunner
