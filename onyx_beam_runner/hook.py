"""Teaches Beam the runner's name. A `.pth` file runs this at start-up, so it imports nothing."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

EXECUTOR_HINT_URN = "onyx:resources:executor_type:v1"


def _add_runner_name(runner_module: "Any") -> None:
    runner_module._RUNNER_MAP.setdefault("onyxrunner", "onyx_beam_runner.OnyxRunner")


def _add_resource_hint(resources: "Any") -> None:
    hint = type("OnyxExecutorHint", (resources.ResourceHint,), {"urn": EXECUTOR_HINT_URN})
    resources.ResourceHint.register_resource_hint("onyx_executor", hint)


def _start_early_if_asked_for() -> None:
    """The fork server must import Beam too, and can do so while the driver does."""
    if "--multiprocessing-fork" in sys.orig_argv:
        return  # A spawned child has the script's arguments, but runs no pipeline.
    words = [word.lower() for argument in sys.argv[1:] for word in argument.split("=")]
    chosen = [words[i + 1] for i in range(len(words) - 1) if words[i] == "--runner"]
    if chosen and chosen[-1] in ("onyx", "onyxrunner", "onyx_beam_runner.onyxrunner"):
        from onyx_beam_runner import PRELOAD
        from onyx_runtime.processes.launcher import fork_server

        fork_server(PRELOAD)


_PATCHES: "dict[str, Callable[[Any], None]]" = {
    "apache_beam.runners.runner": _add_runner_name,
    "apache_beam.transforms.resources": _add_resource_hint,
}


class _PatchingFinder:
    """Finds nothing itself: it has two of Beam's modules patched once they have run."""

    @classmethod
    def find_spec(cls, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name == "apache_beam":
            _start_early_if_asked_for()
        if name not in _PATCHES:
            return None
        patch = _PATCHES[name]
        finders = (found for found in sys.meta_path if found is not cls)
        specs = (found.find_spec(name, path, target) for found in finders)
        spec: Any = next(filter(None, specs), None)
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_patch(module: "ModuleType") -> None:
                run(module)
                patch(module)

            spec.loader.exec_module = run_and_patch
        return spec  # type: ignore[no-any-return]


def install() -> None:
    for name, patch in _PATCHES.items():
        if name in sys.modules:
            patch(sys.modules[name])
    if _PatchingFinder not in sys.meta_path:
        sys.meta_path.insert(0, _PatchingFinder)
