"""What a shadow reads of a value, in the form in which an earlier shuffle's analysis needs it."""

from typing import Any

from apache_beam.coders import coders

from cybertron_transforms.analysis.conditions import NEVER
from cybertron_transforms.compat.parts import inner_coders
from cybertron_transforms.readers import LaterUse
from cybertron_transforms.shadow.usage import Layout, Usage
from cybertron_transforms.wire.delivery import is_generic

_KINDS: dict[Layout | None, str] = {
    Layout.DICT: "dict",
    Layout.TUPLE: "sequence",
    Layout.LIST: "sequence",
    Layout.OBJECT: "object",
}
_OF_ITS_SHAPE = ("type", "truth", "len", "arity", "mapping", "contains")


def later_uses(records: list[Usage], coder: Any) -> tuple[LaterUse, ...]:
    """One for each side. The coder is taken for a reader too, but for the parts that it pickles."""
    if records[0].term.args:
        is_pair = type(coder) is coders.TupleCoder
        coder = coder.coders()[-1] if is_pair else coder
    uses = tuple(_with_coder(_use(record), coder) for record in records)
    return () if all(use.is_whole for use in uses) else uses


def _use(usage: Usage) -> LaterUse:
    op, args = usage.term.op, usage.term.args
    if not usage.term.is_field or usage.needed == NEVER:
        return LaterUse(op, args)
    is_taken_apart = usage.layout in _KINDS and all(
        child.term.is_field or child.term.op in _OF_ITS_SHAPE for child in usage
    )
    if usage.whole != NEVER or not is_taken_apart or usage.is_deeply_copied:
        return LaterUse(op, args, is_whole=True)
    return LaterUse(op, args, kind=_KINDS[usage.layout], parts=tuple(map(_use, usage)))


def _with_coder(use: LaterUse, coder: Any) -> LaterUse:
    if is_generic(coder):
        return use
    is_loose_map = type(coder) is coders.MapCoder and is_generic(inner_coders(coder)[1])
    if is_loose_map and use.kind in ("", "dict"):
        return use._replace(kind="dict", parts=(*use.parts, LaterUse("mapping")))
    if type(coder) is coders.TupleCoder and use.kind in ("", "sequence"):
        typed = (index for index, part in enumerate(coder.coders()) if not is_generic(part))
        items = (LaterUse("item", (index,), is_whole=True) for index in typed)
        return use._replace(kind="sequence", parts=(*use.parts, LaterUse("arity"), *items))
    return use._replace(is_whole=True)
