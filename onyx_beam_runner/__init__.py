"""Runs Apache Beam pipelines on every core, with `--runner=OnyxRunner`."""

# Python imports this package at every start-up, for the hook: not even `typing` may load here.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from onyx_beam_runner.runner import OnyxRunner

__all__ = ["OnyxRunner"]


def __getattr__(name: str) -> object:
    if name != "OnyxRunner":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import apache_beam

    try:
        from onyx_beam_runner.runner import OnyxRunner
    except (ImportError, AttributeError) as error:
        if "apache_beam" not in str(error):
            raise
        raise NotImplementedError(
            f"OnyxRunner cannot run on Apache Beam {apache_beam.__version__}: {error}"
        ) from error
    return OnyxRunner
