"""Beam's table of runner names. This loads while Beam does, so it imports nothing."""


def add_runner_name(runner_module: object) -> None:
    """Without the table, Beam still imports, and `--runner` takes the class's full name."""
    names = getattr(runner_module, "_RUNNER_MAP", {})
    names.setdefault("onyxrunner", "onyx_beam_runner.OnyxRunner")
