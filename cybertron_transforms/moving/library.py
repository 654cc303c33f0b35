"""The functions and methods that moved code may call.

On plain data, each changes nothing, calls no other code, and gives the same result in any process.
"""

import builtins
import importlib
from enum import Enum, auto
from typing import NamedTuple

from cybertron_transforms.wire.inert import MODULES


class Result(Enum):
    VALUE = auto()  # Most likely one that can be sent.
    LIST = auto()  # A new one.
    OBJECT = auto()  # Such as a dict or a match, which only moved code can use.
    SET = auto()
    INSTANCE = auto()  # Of a class whose fields may be read.
    ITERATOR = auto()  # Using it changes it, so it must be used up where it is made.


class PureFunction(NamedTuple):
    source: str
    result: Result
    reads_iterators: bool  # Whether it has a use for an iterator as an argument.


_MATH = "ceil floor trunc fabs sqrt exp log log2 log10 sin cos tan radians degrees isnan isinf"
_ITERATING = (
    "all any dict frozenset list max min next set sorted sum tuple math.fsum "
    "enumerate filter iter map reversed zip csv.reader csv.DictReader"
)
_FUNCTIONS = {
    Result.VALUE: "abs all any bool chr divmod float int len max min next ord repr round str sum "
    "tuple json.dumps math.fsum math.isfinite posixpath.basename posixpath.dirname re.sub "
    "posixpath.splitext urllib.parse.unquote zlib.crc32 "
    + " ".join(f"math.{name}" for name in _MATH.split()),
    Result.LIST: "list sorted re.findall re.split urllib.parse.parse_qsl",
    Result.OBJECT: "dict json.loads re.compile re.fullmatch re.match re.search "
    "urllib.parse.parse_qs",
    Result.SET: "frozenset set",
    Result.INSTANCE: "urllib.parse.urlparse urllib.parse.urlsplit",
    Result.ITERATOR: "enumerate filter iter map range reversed zip csv.DictReader "
    "csv.reader io.StringIO re.finditer",
}
_METHODS = {
    Result.VALUE: "capitalize casefold count decode encode end endswith find format get group "
    "groups hex index is_integer isalnum isalpha isascii isdecimal isdigit islower isnumeric "
    "isspace istitle isupper join lower lstrip partition removeprefix removesuffix replace rfind "
    "rindex rpartition rstrip span start startswith strip sub swapcase title upper",
    Result.LIST: "findall rsplit split splitlines",
    Result.OBJECT: "copy fullmatch groupdict items keys match search values",
    Result.ITERATOR: "finditer",
}
METHODS = {name: result for result, names in _METHODS.items() for name in names.split()}
# What `encode` and `decode` may be given. A program can register other names for its own code.
ENCODINGS = ("utf-8", "utf8", "UTF-8", "ascii", "latin-1", "strict", "ignore", "replace")


def function_for(target: object) -> PureFunction | None:
    return _BY_ID.get(id(target))


def _named(source: str) -> object:
    module, _, name = source.rpartition(".")
    assert not module or module in MODULES
    return getattr(importlib.import_module(module) if module else builtins, name)


_BY_ID = {
    id(_named(source)): PureFunction(source, result, source in _ITERATING.split())
    for result, sources in _FUNCTIONS.items()
    for source in sources.split()
}
