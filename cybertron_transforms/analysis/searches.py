"""Follows a record's text into regular expressions, and notes which of their groups are read."""

import re
from collections.abc import Hashable
from typing import Any

from cybertron_transforms.analysis.expressions import Expressions
from cybertron_transforms.analysis.frames import Arguments
from cybertron_transforms.analysis.operations import collect, group_of, is_data
from cybertron_transforms.analysis.tracker import Tracker
from cybertron_transforms.analysis.values import (
    UNKNOWN,
    Const,
    Live,
    Match,
    Partial,
    Table,
    Tuple,
    Value,
    live,
)

METHODS = ("match", "fullmatch", "search", "findall", "finditer")
# The sender tries a pattern on text that the user never gave it. One that repeats a group could
# take exponential time there.
_REPEATS_A_GROUP = re.compile(r"(?<!\\)(?:\\\\)*\)(?:\s|#[^\n]*\n)*[*+{]")


def may_run_in_sender(pattern: re.Pattern[Any]) -> bool:
    source = pattern.pattern
    text = source if isinstance(source, str) else source.decode("latin-1")
    return not pattern.flags & (re.LOCALE | re.DEBUG) and not _REPEATS_A_GROUP.search(text)


def method_of(owner: Live, name: str) -> Value | None:
    """A compiled pattern's method, if it is one that is understood."""
    if type(owner.target) is re.Pattern and name in METHODS:
        return Partial(live(getattr(re.Pattern, name)), (owner,))
    return None


def compiled(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    """The model of `re.compile`."""
    pattern = pattern_of(arguments.positional[0]) if len(arguments.positional) == 1 else None
    return None if pattern is None or arguments.keywords else live(pattern)


def search(method: str, run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    """The model of `re.search`, of a pattern's `search`, and of the others in METHODS."""
    if len(arguments.positional) != 2 or arguments.keywords:
        return None
    tracker, pattern = run.tracker, pattern_of(arguments.positional[0])
    if pattern is None or not may_run_in_sender(pattern):
        return None
    source = pattern.pattern

    def found_in(text: Value) -> Value:
        if not is_data(text) or text.term.is_token_list:
            return tracker.escape(text)
        returned = (range(1, pattern.groups + 1) or [0]) if method == "findall" else []
        for group in (None, *returned):
            tracker.derive(text, "regex", method, source, pattern.flags, group)
        if method == "findall":
            return UNKNOWN
        match = Match(text, method, pattern)
        return collect(tracker, site, match) if method == "finditer" else match

    return tracker.each_option(arguments.positional[1], found_in)


def call_on_match(
    tracker: Tracker, match: Match, name: str, arguments: Arguments, site: Hashable
) -> Value | None:
    """Returns the result of the method call, or None if it is not understood."""
    if arguments.keywords or (name != "group" and arguments.positional):
        return None
    wanted: list[object] = [
        one.value if isinstance(one, Const) else None for one in arguments.positional
    ] or [0]
    if name == "groups":
        wanted = [*range(1, match.pattern.groups + 1)]
    elif name == "groupdict":
        wanted = [*match.pattern.groupindex]
    elif name != "group":
        return None
    groups = [group for one in wanted if (group := group_of(match, one)) is not None]
    if len(groups) < len(wanted):
        return None
    if name == "groupdict":
        for key, group in zip(wanted, groups, strict=True):
            tracker.put((site, key), group)
        return Table(tuple((key, (site, key)) for key in wanted), site, doubtful=True)
    return groups[0] if name == "group" and len(groups) == 1 else Tuple((*groups,), doubtful=True)


def pattern_of(value: Value) -> re.Pattern[Any] | None:
    if isinstance(value, Live):
        return value.target if type(value.target) is re.Pattern else None
    try:
        return re.compile(value.value) if isinstance(value, Const) else None
    except Exception:  # The consumer will raise it too.
        return None
