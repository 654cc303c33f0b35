"""Planning a job so that it fits the work in its checkpoint."""

import logging
import os
import secrets
import time
from base64 import b64decode
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.engine.task_results import TaskResults
from onyx_beam_runner.files.kept_shards import KeptShards
from onyx_beam_runner.fingerprints.file_changes import FileChanges
from onyx_beam_runner.fingerprints.looked_up import LookedUp
from onyx_beam_runner.fingerprints.stages import stage_fingerprints
from onyx_beam_runner.fingerprints.trees import Trees
from onyx_beam_runner.planning.pipeline_plan import PipelinePlan
from onyx_beam_runner.resuming import results
from onyx_beam_runner.resuming.matching import files_read, stage_entries
from onyx_beam_runner.resuming.own_files import (
    refuse_reading_checkpoint,
    reports,
    warn_of_lost_file,
)
from onyx_ir.plan import Plan
from onyx_ir.resources import Resources
from onyx_runtime.checkpoints.checkpoint import Checkpoint, EngineResults
from onyx_runtime.checkpoints.entries import Entry
from onyx_runtime.checkpoints.folder import CheckpointFolder
from onyx_runtime.processes.launcher import hash_seed

_LOGGER = logging.getLogger(__name__)

MakePlan = Callable[..., PipelinePlan]  # Takes the resources, and `kept`.


class Resumption:
    """Holds the checkpoint's folder from the moment it is made."""

    def __init__(self, location: str, interval: float) -> None:
        self._folder, self._interval = CheckpointFolder(location), interval
        try:
            manifest = self._folder.read_manifest()
        except BaseException:
            self._folder.release()
            raise
        chosen_seed = os.environ.get("PYTHONHASHSEED", "")
        if manifest and chosen_seed.isdigit() and chosen_seed != manifest["job"]["hash_seed"]:
            _LOGGER.warning("The saved work is done again: PYTHONHASHSEED changed.")
            manifest = None
        self._is_new = manifest is None
        first_run: Entry = {"hash_seed": hash_seed(), "token": secrets.token_hex(16), "slots": {}}
        self._job: Entry = manifest["job"] if manifest else first_run
        self._earlier: list[Entry] = manifest["stages"] if manifest else []
        self._runs: list[list[float]] = manifest.get("runs", []) if manifest else []
        self._trees: Entry = manifest.get("trees", {}) if manifest else {}
        self._began = time.time()
        self._kept = KeptShards(self._folder.sinks_location, self._job["token"])

    @property
    def hash_seed(self) -> str:
        """That of the first run, so that `hash` agrees in saved tasks and new ones."""
        return str(self._job["hash_seed"])

    def plan(
        self, make_plan: MakePlan, resources: Resources, options: PipelineOptions
    ) -> tuple[PipelinePlan, Checkpoint]:
        """Plans for the slots of the run before, as its partitions depend on them, if that pays."""
        attempts = [resources]
        if (
            self._job["slots"].keys() == resources.slots.keys()
            and self._job["slots"] != resources.slots
        ):
            attempts.insert(0, replace(resources, slots=self._job["slots"]))
        warnings = None
        records = [record for entry in self._earlier for record in files_read(entry)]
        changes = FileChanges(records, reports(options))
        looked_up = LookedUp(options)
        for sized_for in attempts:
            planned = make_plan(sized_for, kept=self._kept)
            refuse_reading_checkpoint(planned, self._folder.location)
            fingerprints = stage_fingerprints(planned.plan, planned.components, options)
            named = fingerprints.files_to_watch.named.values()
            in_strings = {os.path.abspath(path) for paths in named for path in paths}
            trees = Trees(self._trees, self._runs, partial(changes.accounts_for, in_strings))
            entries, found = stage_entries(
                planned.plan, fingerprints, self._earlier, changes, looked_up, trees
            )
            warnings = found if warnings is None else warnings
            if any(entry["tasks"] for entry in entries.values()):
                break
        for warning in warnings or ():
            _LOGGER.warning("%s", warning)
        done = [t["result"] for entry in entries.values() for t in entry["tasks"] if t["result"]]
        self._kept.discard_all_but(result["engine"]["files_kept"] for result in done)
        plan = replace(_with_saved_splits(planned.plan, entries), resources=resources)
        engine = partial(planned.engine, files_to_watch=fingerprints.files_to_watch)
        about_job = self._job | {"slots": dict(sized_for.slots)}
        converter = EngineResults(partial(_describe, looked_up), results.rebuild)
        advise = partial(warn_of_lost_file, list(entries.values()), self._folder.location)
        patterns = {one for number in entries for one in fingerprints.trees.get(number, ())}
        digests = {pattern: trees.digests(pattern) for pattern in patterns}

        def about() -> Entry:
            runs = [*self._runs, [self._began, time.time()]]
            return {"job": about_job, "runs": runs, "trees": digests}

        checkpoint = Checkpoint(
            self._folder, self._interval, plan, about, entries, converter, advise
        )
        return planned._replace(plan=plan, engine=engine), checkpoint

    def abandon(self) -> None:
        """For a job that could not start. What an earlier run saved stays."""
        if self._is_new:
            self._folder.remove()
        self._folder.release()


def _describe(looked_up: LookedUp, task: TaskResults) -> Entry:
    if keys := task.files_read.get("looked_up"):
        task.files_read["looked_up"] = {key: looked_up.digest(key) for key in keys}
    return results.describe(task)


def _with_saved_splits(plan: Plan, entries: Mapping[int, Entry]) -> Plan:
    """Gives each source the parts that it had: it need not split in the same way twice."""
    stages = list(plan.stages)
    for number, entry in entries.items():
        if splits := tuple(map(b64decode, entry["splits"])):
            stages[number] = replace(stages[number], splits=splits, parallelism=len(splits))
    return replace(plan, stages=tuple(stages))
