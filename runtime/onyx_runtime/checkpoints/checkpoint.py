"""A running job's checkpoint: what it starts from, and a thread that writes the manifest."""

import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from onyx_ir.plan import Plan
from onyx_runtime.checkpoints import entries
from onyx_runtime.checkpoints.block_files import BlockFiles
from onyx_runtime.checkpoints.entries import Entry
from onyx_runtime.checkpoints.folder import CheckpointFolder
from onyx_runtime.checkpoints.ledger import Ledger
from onyx_runtime.data.spill import Scratch
from onyx_runtime.protocol.commands import Command, StageSized
from onyx_runtime.protocol.events import WorkSaved
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.protocol.messages import Ended, TaskReport

_LONGEST_WAIT_SECONDS = 0.1  # For the manifest, before a stage starts.
_PAUSE_FOR_EACH_SECOND_OF_WRITING = 20
# Shares of the interval. A block is synced only at this age, so a short job never waits for that.
_LONGEST_PAUSE_SHARE = 0.25
_SYNC_AGE_SHARE = 0.25


class EngineResults(NamedTuple):
    """How the engine's results for a task, such as its metrics, become JSON and come back."""

    describe: Callable[[Any], Entry]
    rebuild: Callable[[Entry], Any]


class Checkpoint:
    def __init__(
        self,
        folder: CheckpointFolder,
        interval: float,
        plan: Plan,
        about: Callable[[], Entry],
        stages: Mapping[int, Entry],
        results: EngineResults,
        on_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """`stages` has an entry for each stage to save, with the tasks that may be reused.
        `about` gives the manifest's other fields, each time that it is written."""
        self.location, self.commit_seconds = folder.location, dict.fromkeys(stages, interval)
        self._folder, self._interval, self._plan = folder, interval, plan
        self._about, self._stages, self._results = about, stages, results
        self._on_failure = on_failure
        self._ledger = Ledger(plan, stages, results.describe)
        self._changed, self._wake = threading.Condition(), threading.Event()
        self._results_noted = self._results_written = 0
        self._closing = threading.Event()
        self._unsynced: dict[str, float] = {}  # Each file, with when it was first seen.
        self._synced: set[str] = set()
        self._writer: threading.Thread | None = None

    def start(self, fail: Callable[[BaseException], None]) -> WorkSaved:
        """Forgets what cannot be reused, before any task writes. Returns the rest."""
        self._write(sync_age=self._interval)
        self._folder.keep_only(self._unsynced)
        self._writer = threading.Thread(target=self._keep_writing, args=[fail], daemon=True)
        self._writer.start()
        files = cache(partial(BlockFiles, self.location, Scratch(Path(tempfile.gettempdir()))))
        return WorkSaved(
            {
                number: entries.saved_stage(self._plan, self._plan.stages[number], entry, files)
                for number, entry in self._stages.items()
                if entry["tasks"]
            }
        )

    def note_ended(self, ended: Ended) -> None:
        self._ledger.note_ended(ended)

    def note_commands(self, commands: list[Command]) -> None:
        """Takes one decision's commands together, so that no manifest holds half of them."""
        with self._changed:
            self._results_noted += sum(map(self._ledger.note, commands))
            if self._results_noted > self._results_written:
                self._wake.set()
                # So that a step which kills the driver at once does not cost the stage before it.
                if any(isinstance(command, StageSized) for command in commands):
                    self._changed.wait_for(self._is_up_to_date, _LONGEST_WAIT_SECONDS)

    def report_of(self, restored: Attempt) -> TaskReport:
        stage, entry = self._plan.stages[restored.stage], self._stages[restored.stage]
        result = entry["tasks"][restored.task]["result"]
        return entries.restored_report(stage, result, self._results.rebuild(result["engine"]))

    def close(self, has_succeeded: bool) -> None:
        self._closing.set()
        self._wake.set()
        try:
            if self._writer:
                self._writer.join()
            if has_succeeded:
                self._folder.remove()
            elif self._writer:
                self._write(sync_age=0.0)
                self._on_failure()
        finally:
            self._folder.release()

    def _is_up_to_date(self) -> bool:
        return self._results_written == self._results_noted

    def _keep_writing(self, fail: Callable[[BaseException], None]) -> None:
        sync_age = self._interval * _SYNC_AGE_SHARE
        try:
            while True:
                self._wake.wait(sync_age if self._unsynced else None)
                self._wake.clear()
                if self._closing.is_set():
                    return
                began = time.thread_time()
                self._write(sync_age)
                pause = _PAUSE_FOR_EACH_SECOND_OF_WRITING * (time.thread_time() - began)
                self._closing.wait(min(pause, self._interval * _LONGEST_PAUSE_SHARE))
        except Exception as error:
            fail(error)

    def _write(self, sync_age: float) -> None:
        with self._changed:
            stages, results = self._ledger.snapshot(), self._results_noted
        now = time.monotonic()
        files = {name for one in stages for task in one["tasks"] for name in entries.files_of(task)}
        self._unsynced = {name: self._unsynced.get(name, now) for name in files - self._synced}
        due = [name for name, seen in self._unsynced.items() if now - seen >= sync_age]
        self._folder.write_manifest(self._about() | {"stages": stages}, due)
        with self._changed:
            self._results_written = results
            self._changed.notify()
        self._synced.update(due)
        self._unsynced = {n: seen for n, seen in self._unsynced.items() if n not in self._synced}
