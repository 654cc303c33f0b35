"""Every pass that a job runs, in order, and the policies that `--onyx_policy` can add."""

import difflib
import pkgutil
from collections.abc import Sequence

from onyx_beam_runner.model.components import Components
from onyx_beam_runner.model.properties import CybertronMode
from onyx_beam_runner.planning.dofn_table import DoFnTable
from onyx_beam_runner.planning.passes.cybertron import cybertron_pass
from onyx_beam_runner.planning.passes.hints import group_with_readers
from onyx_beam_runner.planning.passes.implementations import (
    INTERPRET,
    ROWS,
    allow_columns,
    implementations_pass,
)
from onyx_beam_runner.planning.passes.saving import SinkSaving, saving_pass
from onyx_beam_runner.planning.passes.sinks import (
    commit_sink_folders_to_master,
    publish_in_turn,
    shelter_what_outlasts_a_publication,
)
from onyx_beam_runner.planning.passes.sources import split_sources
from onyx_beam_runner.planning.passes.streams import give_each_slot_a_lane, streams_pass
from onyx_ir import built_in_policies
from onyx_ir.passes.declaration import Pass
from onyx_ir.passes.finalisation import commit_finalisation_to_master, finalise_last
from onyx_ir.passes.parallelism import fill_the_slots, propagate_parallelism
from onyx_ir.passes.placement import follow_sites, place_anywhere
from onyx_ir.passes.stages import fuse_stages
from onyx_ir.passes.transfers import default_transfers, partition_shuffles, price_links
from onyx_ir.policy import Policy
from onyx_ir.runtime_passes import DEFAULT_RUNTIME_PASSES, RuntimePass

BUILT_IN = {**built_in_policies.BUILT_IN, ROWS.name: ROWS, INTERPRET.name: INTERPRET}

# These two groups know nothing of Beam, and can plan any graph.
SIZING_PASSES = (place_anywhere, follow_sites, fill_the_slots)
LAYOUT_PASSES = (
    propagate_parallelism,
    partition_shuffles,
    commit_finalisation_to_master,
    price_links,
    default_transfers,
    finalise_last,
    publish_in_turn,
    shelter_what_outlasts_a_publication,
    fuse_stages,
)


def passes_for(
    chosen: Sequence[Policy],
    cybertron: CybertronMode,
    components: Components,
    dofns: DoFnTable,
    saving: SinkSaving | None = None,
    is_stream: bool = False,
) -> list[Pass]:
    return [
        group_with_readers,  # For hints, which outrank a policy's defaults.
        *(step for policy in chosen for step in policy.passes),
        group_with_readers,
        *([streams_pass(dofns)] if is_stream else []),
        *SIZING_PASSES,
        split_sources,
        *([give_each_slot_a_lane] if is_stream else []),
        commit_sink_folders_to_master,
        saving_pass(saving),
        *LAYOUT_PASSES,
        cybertron_pass(cybertron, components),
        implementations_pass(components, dofns),
        allow_columns,
    ]


def runtime_passes_for(chosen: Sequence[Policy]) -> list[RuntimePass]:
    return [*DEFAULT_RUNTIME_PASSES, *(step for policy in chosen for step in policy.runtime_passes)]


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
