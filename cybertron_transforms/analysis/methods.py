"""The methods of strings and dicts that are understood when called on part of a record."""

from cybertron_transforms.analysis.frames import Arguments
from cybertron_transforms.analysis.operations import calc, is_needle, position, truth
from cybertron_transforms.analysis.terms import Ref
from cybertron_transforms.analysis.tracker import Tracker
from cybertron_transforms.analysis.values import NONE, Const, Value, const

_PREDICATES = frozenset(
    {"isalnum", "isalpha", "isascii", "isdecimal", "isdigit", "islower", "isspace", "isupper"}
)


def call_on_record(tracker: Tracker, ref: Ref, name: str, arguments: Arguments) -> Value | None:
    """Returns the result of the method call, or None if it is not understood.

    The receiver's type is not known here. Where it turns out to be some other class with a method
    of this name, the shadow keeps the receiver whole and tests no condition on it.
    """
    if ref.term.is_token_list:
        return None
    if name in ("split", "rsplit"):
        return _split(tracker, ref, name, arguments)
    if arguments.keywords:
        return None
    match name, arguments.positional:
        case "get", [Const(str(key)), *default] if len(default) <= 1 and ref.term.is_field:
            return _get(tracker, ref, key, default[0] if default else NONE)
        case (("partition" | "rpartition"), [Const(sep) as needle]) if is_needle(needle):
            return tracker.derive(ref, "split", name, sep, 1)
        case (("startswith" | "endswith"), [Const(affix)]):
            affixes = affix if type(affix) is tuple else (affix,)
            if {type(one) for one in affixes} in ({str}, {bytes}):
                return tracker.derive(ref, name, affixes)
        case (("find" | "index" | "rfind" | "rindex"), [Const(text) as needle, *rest]):
            known, start = position(ref, rest[0] if rest else NONE)
            if is_needle(needle) and known and len(rest) <= 1:
                return tracker.derive(ref, "find", name, text, start)
        case "count", [Const(text) as needle] if is_needle(needle):
            return tracker.derive(ref, "count", text)
        case (("strip" | "lstrip" | "rstrip"), [] | [Const(None)]):
            return tracker.derive(ref, "strip", name, None)
        case (("strip" | "lstrip" | "rstrip"), [Const(text) as needle]) if is_needle(needle):
            return tracker.derive(ref, "strip", name, text)
        case (("removeprefix" | "removesuffix"), [Const(text) as needle]) if is_needle(needle):
            return tracker.derive(ref, "trim", name, text)
        case (("lower" | "upper"), []):
            return tracker.derive(ref, "case", name)
        case _, [] if name in _PREDICATES:
            return calc(tracker, f"{{}}.{name}()", ref)
    return None


def _split(tracker: Tracker, ref: Ref, name: str, arguments: Arguments) -> Value | None:
    names, args, keywords = ("sep", "maxsplit"), arguments.positional, arguments.keywords
    if len(args) > 2 or not set(keywords) <= set(names[len(args) :]):
        return None
    given = {"sep": NONE, "maxsplit": const(-1), **dict(zip(names, args, strict=False)), **keywords}
    separator, limit = given["sep"], given["maxsplit"]
    if not isinstance(limit, Const) or type(limit.value) is not int or abs(limit.value) > 2**31:
        return None
    if not is_needle(separator) and (separator != NONE or name == "rsplit"):
        return None
    assert isinstance(separator, Const)
    return tracker.derive(ref, "split", name, separator.value, max(limit.value, -1))


def _get(tracker: Tracker, ref: Ref, key: str, default: Value) -> Value:
    tracker.derive(ref, "mapping")
    present, absent = truth(tracker, tracker.derive(ref, "contains", key))
    with tracker.assuming(present):
        found = tracker.derive(ref, "item", key)
    if not isinstance(default, Const):
        default = tracker.escape(default)
    return tracker.join([(present, found), (absent, default)])
