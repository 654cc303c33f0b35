"""Which site a task had best run in, and how it fetches what lies in other sites."""

from collections.abc import Iterator, Sequence

import numpy as np

from onyx_ir.partitioning import HeaviestFirst, WeightedRanges
from onyx_ir.properties import FETCHED_AHEAD, KEEPS_SITE, RELAYED, WITHIN_SITES, Pattern, Store
from onyx_ir.sites import Site, slowest_mbit
from onyx_runtime.protocol.blocks import Indices, Manifest
from onyx_runtime.protocol.events import Output
from onyx_runtime.protocol.ids import ExecutorId
from onyx_runtime.scheduler.base import Executor
from onyx_runtime.scheduler.state import ChannelState, JobState, StageState, TaskState

_LEAST_KEYLESS_BYTES = 256 << 10  # Less goes to every site, since it may stand for much work.
# A stage that has run this long is held up by its steps, not its links. Any site may then help.
_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_TRANSFERS = 5.0, 5


def note_block(job: JobState, channel: ChannelState, output: Output, maker: Executor) -> None:
    """Call it only for a task's first block, so that a rerun elsewhere stays with its readers."""
    if len(job.resources.sites) > 1:
        homes, sizes = output.block.homes, np.array([output.bytes, output.records])
        site = (job.cluster.alive.get(homes[0], maker) if len(homes) == 1 else maker).site
        channel.made_at[output.block.task] = site
        channel.sizes_by_site[site] = channel.sizes_by_site.get(site, 0) + sizes


def sizes_by_site(job: JobState, state: StageState) -> dict[str, Indices]:
    """A row of bytes and one of records, by partition, for each site that has main input."""
    found: dict[str, Indices] = {}
    for channel in job.main_inputs(state):
        for site, sizes in channel.sizes_by_site.items():
            found[site] = found.get(site, 0) + sizes
    return found


def tasks_within_sites(job: JobState, state: StageState) -> list[TaskState]:
    """Tasks that each read only one site's blocks. There are none if the shuffle must mix them."""
    stage, inputs, held = state.stage, job.main_inputs(state), sizes_by_site(job, state)
    is_allowed = all(one.edge.get(WITHIN_SITES, False) for one in stage.main_inputs)
    knows_all = all(one.made_at.keys() == one.blocks.keys() for one in inputs)
    total, is_keyed = sum(int(one.bytes.sum()) for one in inputs), stage.main_inputs[0].edge.keyed
    is_fixed = stage.site or state.homes or stage.has_fixed_tasks
    if is_fixed or not (is_allowed and knows_all and (is_keyed or total >= _LEAST_KEYLESS_BYTES)):
        return []
    tasks: list[TaskState] = []
    for site, (sizes, records) in held.items():
        by_size = stage.parallelism * sizes.sum() / max(total, 1)
        filled = int(np.count_nonzero(records)) or 1
        count = job.resources.sites.get(site, Site(slots=1)).tasks_for(by_size, filled)
        assignment = (HeaviestFirst if is_keyed else WeightedRanges)((sizes + records).tolist())
        for share in assignment.assign(range(len(sizes)), count):
            tasks.append(TaskState(len(tasks), tuple(share), site=site, reads_own_site=True))
    return tasks


def settle(job: JobState, state: StageState) -> None:
    """Gives new tasks their sites, and the stage the time at which it stops keeping to them."""
    stage, inputs = state.stage, job.main_inputs(state)
    if len(job.resources.sites) < 2 or stage.site or not inputs:
        return
    for task, site in zip(state.tasks, _sites_of_tasks(job, state), strict=False):
        task.site = site
    bits = 8 * sum(int(channel.bytes.sum()) for channel in inputs)
    transfer = bits / 1e6 / slowest_mbit(job.resources.sites)
    state.roams_from = job.now + max(_LEAST_PATIENCE_SECONDS, _PATIENCE_IN_TRANSFERS * transfer)


def relays(job: JobState, reader: Executor, inputs: Sequence[Manifest]) -> dict[int, ExecutorId]:
    """By channel, the neighbour to read a broadcast from. A site's first reader fetches it."""
    found, alive = {}, job.cluster.alive
    for manifest in inputs:
        channel = job.channels[manifest.id.channel]
        if not (channel.channel.caching and channel.channel.edge.get(RELAYED, False)):
            continue
        if any(alive[home].site != reader.site for home in manifest.holders & alive.keys()):
            if channel.relays.get(reader.site) not in job.cluster.accepting:
                channel.relays[reader.site] = reader.id
            if channel.relays[reader.site] != reader.id:
                found[channel.channel.id] = channel.relays[reader.site]
    return found


def distant_holders(
    job: JobState, state: StageState, reader: Executor, inputs: Sequence[Manifest]
) -> dict[int, frozenset[ExecutorId]]:
    """By position, the holders at other sites of each input that is fetched ahead.

    That may need the disk, which the `memory` store forbids. A cached input is fetched only once.
    """
    found, alive = {}, job.cluster.alive
    for position, (one, manifest) in enumerate(zip(state.stage.inputs, inputs, strict=False)):
        channel = job.channels[one.channel].channel
        is_allowed = channel.store != Store.MEMORY and not channel.caching
        if is_allowed and one.edge.get(FETCHED_AHEAD, False):
            holders = manifest.holders & alive.keys()
            if distant := frozenset(h for h in holders if alive[h].site != reader.site):
                found[position] = distant
    return found


def _sites_of_tasks(job: JobState, state: StageState) -> Iterator[str | None]:
    stage = state.stage
    if stage.pattern is Pattern.SHUFFLE:
        yield from () if state.tasks[0].reads_own_site else stage.task_sites
    elif stage.vertices[0].get(KEEPS_SITE, False):
        if stage.pattern is Pattern.ONE_TO_ONE:
            yield from (job.main_inputs(state)[0].made_at.get(task.index) for task in state.tasks)
        elif held := sizes_by_site(job, state):
            yield max(held, key=lambda site: held[site][0].sum())
