"""Parses a field's JSON or CSV for the shadow, and writes what is left of it as text again.

The consumer parses that text in its turn. Where a value was dropped, it finds `null` or nothing.
"""

import csv
import re
from json import JSONEncoder, loads
from typing import Any

from cybertron_transforms.wire.marker import DROPPED

UNREAD = object()  # Stands for a field that the shadow could not get at.

_MOST_GROWTH = 8  # Of a cell that holds JSON, when that is written again.
_SURROGATES = re.compile(r"(?i)\\ud[89ab]..\\ud[c-f]..|\\ud[89a-f]..")
_dumps = JSONEncoder(separators=(",", ":"), default=lambda _: None).encode


def parse(text: Any, syntax: str, delimiter: str) -> Any:
    """What the consumer would make of the text, or UNREAD if it might raise."""
    try:
        if syntax == "json" and type(text) in (str, bytes):
            # Encoding refuses raw surrogates, which could pair up once they are written again.
            source = (text.encode() if type(text) is str else text).decode()
            return UNREAD if "\\u" in source and _has_half_a_pair(source) else loads(source)
        if syntax == "csv" and type(text) is str and "\n" not in text[:-1]:
            [row] = csv.reader([text], delimiter=delimiter)
            return row if row and len(text) * _MOST_GROWTH < csv.field_size_limit() else UNREAD
    except (ValueError, RecursionError, csv.Error):
        pass
    return UNREAD


def _has_half_a_pair(source: str) -> bool:
    """A later shuffle's coder would refuse such a surrogate, even in a field that nobody reads."""
    return any(len(found) < len(r"\ud800\udc00") for found in _SURROGATES.findall(source))


def unparse(value: Any, is_bytes: bool, syntax: str, delimiter: str) -> str | bytes:
    if syntax == "csv":
        cells = ("" if cell is DROPPED else cell.replace('"', '""') for cell in value)
        return '"' + f'"{delimiter}"'.join(cells) + '"'
    text = _dumps(value)
    return text.encode() if is_bytes else text
