"""The insides of Beam's text source and file sinks."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.io import filebasedsink, filebasedsource, iobase, textio
from apache_beam.io.filesystems import FileSystems
from apache_beam.portability.api import beam_runner_api_pb2 as proto
from apache_beam.transforms.core import CallableWrapperDoFn, DoFnInfo
from apache_beam.transforms.window import GlobalWindow, TimestampedValue

from onyx_beam_runner.compat.dofns import LoadedDoFn
from onyx_beam_runner.model.operators import ParDo

# Stands for a number, to find where a shard template puts it. No path is likely to hold it.
_ANY_COUNT = 918_273_645_546_372_819


@dataclass(frozen=True)
class TextRange:
    """The lines that start in `[start, stop)` of one file, split on plain newlines."""

    source: filebasedsource.FileBasedSource
    path: str
    start: int
    stop: float
    header_lines: int
    coder: beam.coders.Coder


def plain_text_range(bundle: iobase.SourceBundle) -> TextRange | None:
    part = bundle.source
    if type(part) is not filebasedsource._SingleFileSource:
        return None
    source = part._file_based_source
    if (
        type(source) is not textio._TextSource
        or source._delimiter is not None
        or source._escapechar is not None
        or source._header_matcher
        or not source._strip_trailing_newlines
    ):
        return None
    start, stop = bundle.start_position, bundle.stop_position
    return TextRange(source, part._file_name, start, stop, source._skip_header_lines, source._coder)


def plain_text_sink(dofn: LoadedDoFn) -> tuple[filebasedsink.FileBasedSink, bytes] | None:
    """For a step that writes all its lines to one shard: the sink, and what ends a line."""
    if type(dofn.fn) is not iobase._WriteBundleDoFn or type(dofn.fn.sink) is not textio._TextSink:
        return None
    sink = dofn.fn.sink
    if sink.max_records_per_shard or sink.max_bytes_per_shard:
        return None
    return sink, b"\n" if sink._append_trailing_newlines else b""


def with_safe_finalisation(dofn: LoadedDoFn, operator: ParDo) -> LoadedDoFn:
    if operator.prepares_sink and _is_stock(dofn.args[0], "initialize_write", "_create_temp_dir"):
        return LoadedDoFn(CallableWrapperDoFn(_make_folder), [*dofn.args, operator.token], {})
    if dofn.wrapped is iobase._pre_finalize and _is_stock(dofn.args[0], "pre_finalize"):
        return LoadedDoFn(CallableWrapperDoFn(_delete_earlier_shards), dofn.args, dofn.kwargs)
    if dofn.wrapped is iobase._finalize_write and _is_stock(dofn.args[0], "finalize_write"):
        return LoadedDoFn(CallableWrapperDoFn(_publish_shards), dofn.args, dofn.kwargs)
    return dofn


def spare_each_others_shards(pre_finalize_steps: Sequence[Any]) -> None:
    """Sinks that share their names would take each other's shards for an earlier run's."""
    by_names = defaultdict(list)
    for step in pre_finalize_steps if len(pre_finalize_steps) > 1 else ():
        payload = proto.ParDoPayload.FromString(step.spec.payload)
        dofn = LoadedDoFn.from_payload(payload)
        if dofn.wrapped is iobase._pre_finalize and _is_stock(sink := dofn.args[0], "pre_finalize"):
            parts = ("file_path_prefix", "shard_name_format", "file_name_suffix")
            names = "".join(str(getattr(sink, part, "")) for part in parts)
            by_names[os.path.abspath(names)].append((step, payload, dofn))
    for sharing in by_names.values():
        for step, payload, dofn in sharing if len(sharing) > 1 else ():
            info = DoFnInfo.create(CallableWrapperDoFn(_delete_as_beam_does), dofn.args, {})
            payload.do_fn.CopyFrom(info.to_runner_api(None))
            step.spec.payload = payload.SerializeToString()


def _delete_as_beam_does(_: None, sink: Any, folder: str, shards: Iterable[str]) -> None:
    sink.pre_finalize(folder, shards)


def _is_stock(sink: object, *methods: str) -> bool:
    stock = filebasedsink.FileBasedSink
    return all(getattr(type(sink), name, None) is getattr(stock, name) for name in methods)


def _make_folder(_: None, sink: Any, token: str) -> list[str]:
    """As Beam's, but a second attempt makes the same folder, so that none is left behind."""
    stem, _random = sink._create_temp_dir(sink.file_path_prefix.get()).rsplit("-", 1)
    folder = f"{stem}-{token}"
    try:
        FileSystems.mkdirs(folder)
    except OSError:
        if not FileSystems.exists(folder):
            raise
    return [folder]


def _delete_earlier_shards(_: None, sink: Any, folder: str, shards: Iterable[str]) -> None:
    """Beam deletes only the shards of a run with as many as this one; our count varies."""
    if not sink.shard_name_template or re.search("[UVW]", sink.shard_name_template):
        sink.pre_finalize(folder, shards)
        return
    pieces = re.split(f"0*{_ANY_COUNT}", _listed_name(sink, _ANY_COUNT, _ANY_COUNT))
    [found] = FileSystems.match(["*".join(map(filebasedsink._escape_glob, pieces))])
    # Only their widths tell two numbers apart where nothing stands between them.
    widths = re.findall(r"%\(\w+\)0(\d+)d", sink.shard_name_format)
    tails = (rf"(\d{{{n},}}){re.escape(text)}" for n, text in zip(widths, pieces[1:], strict=True))
    shard = re.compile(re.escape(pieces[0]) + "".join(tails), re.ASCII)
    earlier = []
    for path in (file.path for file in found.metadata_list):
        if match := shard.fullmatch(path):
            numbers = [int(number) for number in match.groups()]
            # Only a name that this very sink could have written, padding and all.
            if path == _listed_name(sink, min(numbers), max(numbers)):
                earlier.append(path)
    filebasedsink._delete_literal(earlier)


def _listed_name(sink: Any, shard: int, total: int) -> str:
    """A local folder's listing has no `//`, so a pattern with one would match nothing."""
    name: str = sink._get_final_name(shard, total)
    return name if FileSystems.get_scheme(name) else re.sub("/+", "/", name)


def _publish_shards(
    _: None, sink: Any, folder: str, shards: Iterable[str], least: int, earlier: object
) -> Iterator[TimestampedValue]:
    """As Beam's, but a second attempt gives each shard the same name, and reports them all."""
    shards = list(shards)
    if shards or not sink.skip_if_empty:
        shards += [
            sink.open_writer(folder, f"empty-{n}").close() for n in range(len(shards), least)
        ]
    renamed = list(sink.finalize_write(folder, shards, earlier))
    if len(renamed) < len(shards):
        renamed = [sink._get_final_name(number, len(shards)) for number in range(len(shards))]
    return (TimestampedValue(name, GlobalWindow().max_timestamp()) for name in renamed)
