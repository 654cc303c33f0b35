"""Finding a pipeline's sinks by what their steps do, and giving them those of `files.sinks`."""

import copy
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from apache_beam.io.fileio import FileNaming
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.transforms.sideinputs import get_sideinput_index
from apache_beam.transforms.window import GlobalWindow, IntervalWindow

from onyx_beam_runner.compat import composites
from onyx_beam_runner.compat.sinks import file_sinks, is_stock, sink_methods_called
from onyx_beam_runner.files import sinks
from onyx_beam_runner.model.properties import SinkRole
from onyx_beam_runner.planning.dofn_table import DoFnTable
from onyx_beam_runner.planning.refusals import Refusal, refuse, unsupported
from onyx_beam_runner.planning.translate import main_input

_OWN_TEMPORARY_FOLDER = re.compile(r".*\.temp[0-9a-f-]{36}", re.DOTALL)
_FINALIZING = {"finalize_write", "finalize_windowed_write"}


def adopt_sinks(components: proto.Components, dofns: DoFnTable) -> dict[str, SinkRole]:
    """Rewrites the sinks' steps, and returns their roles by name. Refuses a sink that Beam builds
    in an unknown way, since recovery could then delete what it has published."""
    finder = _Sinks(components, dofns)
    refuse([*finder.adopt_sink_classes(), *finder.adopt_write_to_files()])
    return finder.roles


class _Sinks:
    def __init__(self, components: proto.Components, dofns: DoFnTable) -> None:
        self.roles: dict[str, SinkRole] = {}
        self._dofns = dofns
        self._steps = [step for step in components.transforms.values() if not step.subtransforms]
        self._producers = {made: step for step in self._steps for made in step.outputs.values()}

    def adopt_sink_classes(self) -> Iterator[Refusal]:
        calls = [(step, found) for step in self._steps if (found := self._calls(step))]
        called = set().union(*(found for _, found in calls))
        if "open_writer" in called and not (file_sinks and called & _FINALIZING):
            yield unsupported(calls[0][0].unique_name, file_sinks)
            return
        lasts = [step for step, found in calls if "finalize_write" in found]
        users = Counter(self._names_of_sink(step) for step in lasts)
        for last in lasts:
            if not self._adopt_sink(last, is_alone=users[self._names_of_sink(last)] == 1):
                yield unsupported(last.unique_name, file_sinks)

    def _adopt_sink(self, last: Any, is_alone: bool) -> bool:
        tags = proto.ParDoPayload.FromString(last.spec.payload).side_inputs
        sides = [self._producers[last.inputs[tag]] for tag in sorted(tags, key=get_sideinput_index)]
        match sides, self._dofns.unchecked(last).args:
            case [first, gathered, clear], [sink, _, _, int(), _] if (
                "initialize_write" in self._calls(first) and "pre_finalize" in self._calls(clear)
            ):
                self._assign(SinkRole.PREPARES, first)
                self._assign(SinkRole.PUBLISHES, clear, last)
            case _:
                return False
        if not self._calls(gathered):  # With `num_shards`, the writing step itself comes last.
            self._assign(SinkRole.PUBLISHES, gathered)
            self._assign(SinkRole.GATHERS, self._before(gathered))
        if is_stock(sink, "initialize_write"):
            self._dofns.replace(first, sinks.Prepare())
        if is_stock(sink, "pre_finalize"):
            # Sinks that share their names would take each other's shards for an earlier run's.
            self._dofns.replace(last, sinks.PublishShards(math.inf if is_alone else -math.inf))
            if sinks.publishes_as_beam_does(sink):
                self._dofns.replace(clear, sinks.Skip())
        return True

    def adopt_write_to_files(self) -> Iterator[Refusal]:
        steps = [step for step in self._steps if composites.is_from_fileio(self._fn(step))]
        if not (steps and composites.write_to_files):
            yield from (unsupported(s.unique_name, composites.write_to_files) for s in steps[:1])
            return
        write, spill, move = composites.write_to_files_steps()
        moves = [step for step in steps if type(self._fn(step)) is move]
        # One transform applied twice has one folder for both.
        users = Counter(str(self._fn(last).temporary_directory) for last in moves)
        for last in moves:
            self._adopt_move(self._nearest(last, write), self._nearest(last, spill), last, users)

    def _adopt_move(self, write: Any, spill: Any, move: Any, users: Counter[str]) -> None:
        writer, spiller, mover = (copy.copy(self._fn(step)) for step in (write, spill, move))
        folder, naming = mover.temporary_directory, mover.file_naming_fn
        is_own = users[str(folder)] == 1 and _OWN_TEMPORARY_FOLDER.fullmatch(str(folder))
        own_folder = folder.get() if is_own else None
        self._dofns.replace(
            move, sinks.PublishDestinations(time.time(), mover.path, naming, own_folder)
        )
        self._assign(SinkRole.GATHERS, self._before(move))
        self._assign(SinkRole.PUBLISHES, move)
        if spiller.shards == 1 or not _tells_shards_apart(naming):
            # Each task would write a file of its own, so give each destination one writer.
            writer.max_num_writers_per_bundle, spiller.shards = 0, 1
            self._dofns.replace(write, writer)
            self._dofns.replace(spill, spiller)

    def _assign(self, role: SinkRole, *steps: Any) -> None:
        self.roles |= {step.unique_name: role for step in steps}

    def _fn(self, step: Any) -> Any:
        return self._dofns.unchecked(step).fn

    def _calls(self, step: Any) -> set[str]:
        return sink_methods_called(self._dofns.unchecked(step)) or set()

    def _before(self, step: Any) -> Any:
        return self._producers[main_input(step)]

    def _nearest(self, step: Any, kind: type) -> Any:
        """The closest step upstream whose DoFn is of this class."""
        upstream = [step]
        while type(self._fn(step := upstream.pop(0))) is not kind:
            upstream += map(self._producers.__getitem__, step.inputs.values())
        return step

    def _names_of_sink(self, last: Any) -> str:
        sink = next(iter(self._dofns.unchecked(last).args), None)
        parts = ("file_path_prefix", "shard_name_format", "file_name_suffix")
        return os.path.abspath("".join(str(getattr(sink, part, "")) for part in parts))


def _tells_shards_apart(naming: FileNaming) -> bool:
    """Whether two shards get two names. False if it cannot be tried on a made-up destination."""
    for window in (GlobalWindow(), IntervalWindow(0, 1)):
        with suppress(Exception):
            return len({naming(window, None, shard, 2, "", "destination") for shard in (0, 1)}) == 2
    return False
