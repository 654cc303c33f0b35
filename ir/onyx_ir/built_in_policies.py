"""The built-in policies."""

from onyx_ir import sites_policy
from onyx_ir.passes import pado, uniform
from onyx_ir.policy import Policy

PUSH = Policy("push", "Send shuffle data while its producer runs.", [uniform.push_shuffles])
PULL = Policy("pull", "Leave data with its producer until it is read.", [uniform.pull_everything])
MEMORY = Policy("memory", "Keep blocks in memory, or fail.", [uniform.store_in_memory])
DISK = Policy("disk", "Keep blocks in local files.", [uniform.store_on_disk])
REMOTE = Policy("remote", "Keep blocks where no executor's loss matters.", [uniform.store_remotely])
SPECULATE = Policy("speculate", "Run a second copy of slow tasks.", [uniform.copy_stragglers])
UNSPLIT = Policy("unsplit", "Never split a running task.", [uniform.keep_tasks_whole])
PADO = Policy(
    "pado",
    "Compute on evictable executors; keep costly results on reserved ones.",
    [
        pado.place_by_eviction_cost,
        pado.push_off_transient,
        pado.cache_transient_inputs,
        pado.shorten_transient_tasks,
    ],
)
SITES = Policy(
    "sites",
    "Place work by the links between sites.",
    [sites_policy.merge_within_sites, sites_policy.stay_within_sites, sites_policy.fetch_ahead],
    [sites_policy.place_by_links],
)

BUILT_IN = {
    policy.name: policy
    for policy in (PUSH, PULL, MEMORY, DISK, REMOTE, PADO, SITES, SPECULATE, UNSPLIT)
}
