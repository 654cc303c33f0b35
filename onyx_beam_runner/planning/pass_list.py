"""Turning `--onyx_policy` into the list of passes that a job runs."""

import difflib
import pkgutil
from collections.abc import Sequence

from onyx_beam_runner.planning.passes.hints import group_with_readers
from onyx_beam_runner.planning.passes.implementations import INTERPRET, compile_plain_steps
from onyx_beam_runner.planning.passes.sinks import commit_sink_folders_to_master
from onyx_beam_runner.planning.passes.sources import split_sources
from onyx_ir import built_in_policies
from onyx_ir.passes.declaration import Pass
from onyx_ir.policy import LAYOUT_PASSES, SIZING_PASSES, Policy

BUILT_IN = {**built_in_policies.BUILT_IN, INTERPRET.name: INTERPRET}


def load_policy(name: str) -> Policy:
    if ":" not in name:
        if name.lower() in BUILT_IN:
            return BUILT_IN[name.lower()]
        close = difflib.get_close_matches(name.lower(), BUILT_IN, n=1)
        advice = f"Did you mean {close[0]}? " if close else ""
        raise ValueError(
            f"--onyx_policy: there is no policy {name!r}. {advice}"
            f"Choose from {', '.join(BUILT_IN)}, or give module:name."
        )
    try:
        policy = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"--onyx_policy: cannot load {name!r}: {error}") from error
    if not isinstance(policy, Policy):
        raise ValueError(f"--onyx_policy: {name!r} is a {type(policy).__name__}, not a Policy.")
    return policy


def passes_for(chosen: Sequence[Policy]) -> list[Pass]:
    return [
        group_with_readers,  # For hints, which outrank a policy's defaults.
        *(step for policy in chosen for step in policy.passes),
        group_with_readers,
        *SIZING_PASSES,
        split_sources,
        commit_sink_folders_to_master,
        *LAYOUT_PASSES,
        compile_plain_steps,
    ]
