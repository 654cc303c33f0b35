"""The jobs as plain loops on one core, calling the same functions."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any

from benchmarks.suite import functions as f


def word_count(text: str) -> Iterable[str]:
    def pair(word: str) -> tuple[str, int]:
        return word, 1

    return _totals(pair(word) for line in _lines(text) for word in f.words(line))


def combine(events: str) -> Iterable[str]:
    return _totals(map(f.user_and_cents, filter(f.is_purchase, _events(events))))


def group(events: str) -> Iterable[str]:
    return starmap(f.journey, _grouped(map(f.by_user, _events(events))).items())


def join(events: str, users: str) -> Iterable[str]:
    profiles = _grouped(map(f.parse_user, _lines(users)))
    by_user = _grouped(map(f.by_user, _events(events)))
    return (row for user, own in profiles.items() for row in f.spending(user, own, by_user[user]))


def side_input(events: str, users: str) -> Iterable[str]:
    table = dict(map(f.parse_user, _lines(users)))
    return _totals((table[event["user"]][1], event["cents"]) for event in _events(events))


def _lines(path: str) -> Iterator[str]:
    with open(path) as file:
        for line in file:
            yield line[:-1]


def _events(path: str) -> Iterator[f.Event]:
    return map(json.loads, _lines(path))


def _totals(pairs: Iterable[tuple[str, int]]) -> Iterable[str]:
    totals: dict[str, int] = defaultdict(int)
    for key, amount in pairs:
        totals[key] += amount
    return starmap(f.format_total, totals.items())


def _grouped(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return groups


def main(job: str, output: str, *inputs: str) -> None:
    with open(output, "w") as file:
        file.writelines(f"{line}\n" for line in globals()[job](*inputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
