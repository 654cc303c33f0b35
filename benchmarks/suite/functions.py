"""The user code that every engine runs. It imports no engine."""

import re
from collections.abc import Iterable
from typing import Any

Event = dict[str, Any]

_WORD = re.compile(r"[\w']+")


def words(line: str) -> list[str]:
    return _WORD.findall(line)


def format_total(key: str, total: int) -> str:
    return f"{key}: {total}"


def is_purchase(event: Event) -> bool:
    return bool(event["kind"] == "purchase")


def user_and_cents(event: Event) -> tuple[str, int]:
    return event["user"], event["cents"]


def by_user(event: Event) -> tuple[str, Event]:
    return event["user"], event


def journey(user: str, events: Iterable[Event]) -> str:
    ordered = sorted(events, key=lambda event: (event["time"], event["kind"]))
    return f"{user}: {'>'.join(event['kind'] for event in ordered)}"


def parse_user(line: str) -> tuple[str, tuple[str, str]]:
    user, name, country = line.split(",")
    return user, (name, country)


def spending(user: str, profiles: Iterable[tuple[str, str]], events: Iterable[Event]) -> list[str]:
    cents = [event["cents"] for event in events]
    return [f"{user},{name},{country},{len(cents)},{sum(cents)}" for name, country in profiles]
