"""The command line and the pipeline's options, apart from those that say how to run the job."""

import argparse
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from apache_beam.options.pipeline_options import PipelineOptions

from onyx_beam_runner.compat.options import flags_and_values

_BEAMS_SWITCHES = (
    *("no_wait_until_finish", "direct_embed_docker_python"),
    *("direct_runner_use_stacked_bundle", "no_direct_runner_use_stacked_bundle"),
)
_BEAMS = (
    *("runner", "job_name", "direct_num_workers", "direct_running_mode"),
    *("direct_runner_bundle_repeat", "direct_test_splits", *_BEAMS_SWITCHES),
)


class SplitArguments(NamedTuple):
    for_steps: object
    for_runner: list[tuple[str, object]]  # Each counts only for code that names it.


def of_values(values: Mapping[Any, object]) -> SplitArguments:
    items = [(name, values[name]) for name in sorted(values, key=str)]
    return SplitArguments(
        [item for item in items if not _is_runners(item[0])],
        [item for item in items if _is_runners(item[0])],
    )


def of_words(words: Iterable[str]) -> SplitArguments:
    kept: list[str] = []
    aside: list[tuple[str, object]] = []
    awaiting = None
    for word in map(str, words):
        name, equals, _ = word[2:].partition("=")
        if word.startswith("--") and _is_runners(name):
            aside.append((name, word))
            awaiting = None if equals or name in _BEAMS_SWITCHES else name
            continue
        if awaiting and not word.startswith("-"):
            aside.append((awaiting, word))
        else:
            kept.append(word)
        awaiting = None
    return SplitArguments(kept, aside)


def of_options(options: PipelineOptions) -> SplitArguments:
    """Leaves out empty values, which appear whenever another view of the options is made."""
    flags, values = flags_and_values(options)
    typed, given = of_words(flags), of_values({k: v for k, v in values.items() if v is not None})
    return SplitArguments((typed.for_steps, given.for_steps), typed.for_runner + given.for_runner)


def is_named(option: str, names: Collection[str], strings: Collection[str]) -> bool:
    """As an attribute, a key, a flag, or a field of a template."""
    if option in names or option in strings:
        return True
    mention = re.compile(rf"^--{option}=?$|(?:\{{(?:\w*[.\[])?|%\(|\$){option}\b")
    return any(option in text and mention.search(text) for text in strings)


def _is_runners(name: object) -> bool:
    return type(name) is str and name in _runner_options()


@cache
def _runner_options() -> frozenset[str]:
    """By exact name, since a script's own parser may take an option that starts like ours."""
    parser = argparse.ArgumentParser()
    for kind in PipelineOptions.__subclasses__():
        if kind.__module__ == "onyx_beam_runner.options":  # It is in a layer above this one.
            kind._add_argparse_args(parser)  # noqa: SLF001 - Ours.
    return frozenset({*_BEAMS, *vars(parser.parse_args([]))})
