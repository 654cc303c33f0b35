"""A sink's check: choosing the names of its new files, and what becomes of the old ones."""

import logging
import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from onyx_beam_runner.files import kept_shards, storage
from onyx_beam_runner.files.earlier_shards import Namer, earlier_results, holds_count
from onyx_beam_runner.files.inputs import JobInputs
from onyx_beam_runner.files.outputs import FileOutput, ShardSet
from onyx_beam_runner.files.publishing import Publication
from onyx_beam_runner.files.set_aside import SetAside, set_aside_by_others
from onyx_beam_runner.files.temporary_folders import abandoned

_LOGGER = logging.getLogger(__name__)

# The subjects of the messages that `Check` gets. A checkpoint may save one, so it is a plain pair.
WRITTEN, PREPARED = "written", "prepared"


@dataclass(frozen=True)
class Draft:
    """What a sink is going to publish."""

    publication: Publication
    results: Sequence[WindowedValue]  # What it then emits.
    earlier: Sequence[Sequence[str]]  # The obsolete files, result by result.
    prepared: Any
    interrupted: Sequence[Publication]  # Those of killed runs, which are finished first.
    abandoned_folders: Sequence[str]
    left_aside: Sequence[SetAside]  # By runs that failed. Those files are first put back.


@dataclass(frozen=True)
class Foreseen:
    """What the driver tells a sink's check about the rest of the job."""

    patterns: Sequence[str]  # Of inputs.
    may_read_unseen: bool  # Whether any old file may be an input without our knowing.
    is_followed: bool  # By steps that may read an earlier result.
    removes_earlier: bool


class Check(beam.DoFn):
    """Chooses a sink's final names and the old files to remove, and raises if it cannot publish."""

    def __init__(self, output: FileOutput, foreseen: Foreseen) -> None:
        self._output, self._foreseen = output, foreseen

    def start_bundle(self) -> None:
        self._written: list[WindowedValue] = []
        self._prepared = self._output.prepared_folder
        self._inputs = JobInputs(self._foreseen.patterns, self._output.notes_folder)

    def process(self, message: tuple[str, list[WindowedValue]]) -> None:
        subject, elements = message
        if subject == WRITTEN:
            self._written += elements
        else:
            self._prepared = elements[0].value

    def finish_bundle(self) -> Iterator[WindowedValue]:
        output = self._output
        sets = list(output.shard_sets(self._written))
        asides = set_aside_by_others(output.aside_folder)
        self._hidden = {path for aside in asides for path, _ in aside.moves}
        sources, results, overwritten = self._settle_names(sets)
        namers = [_absolute(shards.path_of) for shards in sets]
        is_ours = partial(_shares_names, {*sources}, namers)
        dead = dict(abandoned(output.folder, storage.folder_of(output.prefix), is_ours))
        interrupted = [begun for begun in dead.values() if begun and begun.can_finish()]
        # What a killed run named, or meant to delete, is this sink's even if some is missing.
        known = {path for one in dead.values() if one for path in (*one.targets, *one.obsolete)}
        known |= self._hidden
        earlier = [*earlier_results(namers, known), *(begun.obsolete for begun in interrupted)]
        ours = {*sources}.union(*earlier)
        left_aside = [one for one in asides if any(path in ours for path, _ in one.moves)]
        obsolete = self._obsolete(earlier, {*sources}) if self._foreseen.removes_earlier else []
        # One file, or as many as the user asked for, would be overwritten on Beam too.
        by_chance = [] if output.has_fixed_count or len(overwritten) < 2 else [sorted(overwritten)]
        publication = Publication(
            output.folder,
            moves=[(source, target) for target, source in sources.items()],
            overwritten=sorted(overwritten | (known & {*sources})),
            obsolete=[path for result in obsolete for path in result],
            doubtful=[p for old in (*obsolete, *by_chance) if self._is_doubtful(old) for p in old],
        )
        if output.is_resumable and not output.names_files_itself and self._feeds_the_job(sources):
            digests = list(map(storage.digest, sources.values()))
            publication = replace(publication, digests=digests, drafted_at=time.time())
        draft = Draft(
            publication, results, obsolete, self._prepared, interrupted, list(dead), left_aside
        )
        yield GlobalWindows.windowed_value(draft)

    def _settle_names(
        self, sets: Sequence[ShardSet]
    ) -> tuple[dict[str, str], list[WindowedValue], set[str]]:
        """What `_name` returns, and those of the final paths that old files have."""
        output = self._output
        if output.keeps_shards:
            self._bring_from_checkpoint(sets)
        for shards in filter(self._needs_one_file, sets):
            output.join(shards, self._prepared)
        sources, results = self._name(sets)
        overwritten = self._old(sources)
        if not output.has_fixed_count and self._must_stay(overwritten):
            for shards in sets:
                self._avoid_inputs(shards)
            sources, results = self._name(sets)
            overwritten = self._old(sources)
        if not output.names_files_itself:
            storage.check_writable(sources)
            for lost in sorted({*sources.values()} - storage.existing(sources.values())):
                raise FileNotFoundError(f"{lost!r} went missing before it could be published.")
        return sources, results, overwritten

    def _old(self, paths: Collection[str]) -> set[str]:
        """Those that exist, or that a failed run has set aside."""
        return storage.existing(paths) | self._hidden.intersection(map(storage.absolute, paths))

    def _bring_from_checkpoint(self, sets: Sequence[ShardSet]) -> None:
        output = self._output
        counted = [file for shards in sets for file in shards.files]
        kept_shards.discard_others(output.shard_folder, counted)
        storage.make_folder(output.folder)
        for shards in (one for one in sets if one.files):
            shards.files = kept_shards.bring(shards.files, output.folder, output.mime_type(shards))

    def _feeds_the_job(self, targets: Collection[str]) -> bool:
        """Whether the job, run again, would read any of these."""
        return self._inputs.include_any(targets) or self._inputs.would_match_any(targets)

    def _must_stay(self, old: Collection[str]) -> bool:
        """Whether one is an input, or may turn out to be once the sink has published."""
        may_be_read_later = self._foreseen.is_followed and not self._output.has_limit
        return bool(old) and (may_be_read_later or self._inputs.include_any(old))

    def _is_doubtful(self, old: Sequence[str]) -> bool:
        return self._foreseen.may_read_unseen or self._inputs.may_include_any(old)

    def _needs_one_file(self, shards: ShardSet) -> bool:
        """Whether the tasks' files should become the one that Beam's local runner would write: to
        replace an input of that name, or because the names of this destination hold no count."""
        if self._output.has_fixed_count or len(shards.files) < 2:
            return False
        if not holds_count(shards.path_of):
            return True
        single = shards.path_of(0, 1)
        is_there = not storage.is_local(single) or os.path.exists(single)  # No remote listing.
        return is_there and self._inputs.include_any([single])

    def _name(self, sets: Sequence[ShardSet]) -> tuple[dict[str, str], list[WindowedValue]]:
        """The temporary file for each final path, and the elements to emit."""
        sources, results = {}, []
        for shards in sets:
            while len(shards.files) < shards.least:
                shards.files.append(self._output.write_empty(shards, self._prepared))
            for source, (path, result) in zip(shards.files, self._output.name(shards), strict=True):
                sources[storage.absolute(path)] = source
                results.append(result)
        if len(sources) < len(results):
            _LOGGER.warning(
                "Several destinations or windows get the same names in %r. Only the last is kept.",
                self._output.prefix,
            )
        return sources, results

    def _avoid_inputs(self, shards: ShardSet) -> None:
        """Asks for empty shards until no name is an input's. One file is what Beam writes too."""
        shards.least = total = len(shards.files)
        while total > 1 and holds_count(shards.path_of):
            paths = [shards.path_of(shard, total) for shard in range(total)]
            if not self._must_stay(self._old(paths)):
                return
            if self._output.is_csv(shards):  # Beam's ReadFromCsv cannot read a file without rows.
                self._output.join(shards, self._prepared)
                shards.least = 1
                return
            shards.least = total = total + 1

    def _obsolete(self, earlier: Iterable[Sequence[str]], targets: set[str]) -> list[list[str]]:
        obsolete, seen = [], {*targets}
        for result in earlier:
            old = sorted(set(result) - seen)
            seen.update(old)
            if self._inputs.include_any(old):
                _LOGGER.warning("Keeping the earlier result %r, which this job reads.", old[0])
            elif old:
                obsolete.append(old)
        return obsolete


def _absolute(path_of: Namer) -> Namer:
    return lambda shard, total: storage.absolute(path_of(shard, total))


def _shares_names(targets: set[str], namers: Sequence[Namer], begun: Publication) -> bool:
    """Whether a publication gave a name that this sink gives, now or for another shard count."""
    theirs = {*begun.targets}
    totals = range(1, len(theirs) + 1)
    firsts = (path_of(0, total) for path_of in filter(holds_count, namers) for total in totals)
    return not (theirs.isdisjoint(targets) and theirs.isdisjoint(firsts))
