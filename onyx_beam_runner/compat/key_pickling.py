"""The places where Beam pickles the class of a key, and unpickles a class or an enum."""

import functools
import gc
import inspect
import logging
from collections import namedtuple
from collections.abc import Callable, Mapping
from typing import Any

from apache_beam import coders
from apache_beam.internal import cloudpickle_pickler
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.transforms import core

from cybertron_transforms.compat.probes import probe

StandIn = Callable[[type, Callable[[], bytes]], object]
MakeEnum = Callable[[str, Mapping[str, Any], Callable[[Any], Any]], Any]


def tracked_classes() -> Mapping[type, str]:
    """The classes that Beam has pickled by value or unpickled, each with the id that it sends."""
    return cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS  # type: ignore[no-any-return]


def track_class(kind: type, class_id: str) -> bool:
    """Has the class with that id be unpickled into `kind`. False if another has the id already."""
    if not class_tracking:
        return False
    with cloudpickle._DYNAMIC_CLASS_TRACKER_LOCK:
        if cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.setdefault(class_id, kind) is not kind:
            return False
        cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS[kind] = class_id
    return True


def group_by_key_class(name: str, fields: tuple[str, ...]) -> Any:
    """The class that `GroupBy` makes for its keys."""
    return core._dynamic_named_tuple(name, fields)


def is_group_by_key_class(kind: type) -> bool:
    names = kind.__name__, tuple(getattr(kind, "_fields", ()))
    return core._dynamic_named_tuple_cache.get(names) is kind


def unpickle_key_class(data: bytes) -> Any:
    return cloudpickle_pickler.loads(data)


def intercept_key_classes(stand_in: StandIn) -> Callable[[], None]:
    """Has keys hold `stand_in(kind, pickle_it_as_beam_would)` in place of their class.

    Returns what undoes that.
    """
    original = cloudpickle_pickler.dumps

    @functools.wraps(original)
    def dumps(value: object, *args: Any, **kwargs: Any) -> Any:
        as_beam_would = functools.partial(original, value, *args, **kwargs)
        is_for_key = getattr(kwargs.get("config"), "id_generator", ...) is None
        found = stand_in(value, as_beam_would) if is_for_key and isinstance(value, type) else value
        return as_beam_would() if found is value else original(found)

    cloudpickle_pickler.dumps = dumps
    return functools.partial(setattr, cloudpickle_pickler, "dumps", original)


def intercept_enums(make: MakeEnum) -> None:
    """Has an enum that was pickled by value start as `make(id, values, make_it_as_beam_would)`."""
    original = cloudpickle._make_skeleton_enum

    @functools.wraps(original)
    def skeleton(bases: Any, name: str, qualname: str, values: Any, *rest: Any) -> Any:
        return make(rest[1], values, lambda found: original(bases, name, qualname, found, *rest))

    cloudpickle._make_skeleton_enum = skeleton


@functools.cache
def reuse_tracked_classes() -> None:
    """Has unpickling give a class that this process has already, without making it again.

    Beam makes it first and then drops it, but its bases list that copy until it is collected.
    """
    if not class_tracking:
        return
    cloudpickle._make_skeleton_class = _tracked_first(cloudpickle._make_skeleton_class)
    cloudpickle._make_skeleton_enum = _tracked_first(cloudpickle._make_skeleton_enum)
    if tracked_classes():
        gc.collect()  # Beam unpickles a DoFn as its step is built, which may have happened.


def _tracked_first(make: Callable[..., type]) -> Callable[..., type]:
    @functools.wraps(make)
    def skeleton(*arguments: Any) -> type:
        with cloudpickle._DYNAMIC_CLASS_TRACKER_LOCK:
            known: type | None = cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.get(arguments[-2])
        return make(*arguments) if known is None else known

    return skeleton


@probe("how unpickled classes are tracked")
def class_tracking() -> bool:
    makers = cloudpickle._make_skeleton_class, cloudpickle._make_skeleton_enum
    ids = {list(inspect.signature(make).parameters)[-2] for make in makers}
    with cloudpickle._DYNAMIC_CLASS_TRACKER_LOCK:
        return ids == {"class_tracker_id"} and "" not in cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID


@probe("how an enum is pickled")
def enum_skeletons() -> bool:
    parameters = tuple(inspect.signature(cloudpickle._make_skeleton_enum).parameters)[:6]
    return bool(parameters[3:] == ("members", "module", "class_tracker_id"))


@probe("how the class of a key is encoded")
def key_classes() -> bool:
    kind = type("OnyxProbe", (namedtuple("Key", "a"),), {})
    # Beam would warn that it falls back on a general coder for this class.
    logging.getLogger("apache_beam.coders.coder_impl").addFilter(
        lambda r: kind not in (r.args or ())
    )
    original = cloudpickle_pickler.dumps
    undo = intercept_key_classes(lambda found, _: "stand-in" if found is kind else found)
    try:
        coder = coders.coders.DeterministicFastPrimitivesCoderV2(coders.FastPrimitivesCoder(), "")
        encoded = coder.encode(kind(1))
    finally:
        undo()
    original(kind)
    is_known = kind in tracked_classes() and is_group_by_key_class(group_by_key_class("A", ("a",)))
    return is_known and original("stand-in") in encoded
