"""Taking an object apart into what decides how it behaves.

Most are taken apart as pickle would. The rules here are for those whose pickles hold addresses,
random names or padding, and for those that cannot be pickled.
"""

import collections
import contextvars
import copyreg
import enum
import functools
import io
import logging
import os
import pathlib
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Mapping
from collections.abc import Set as AbstractSet
from contextlib import suppress
from inspect import isfunction
from typing import Any, NamedTuple, ParamSpec, TypeVar, TypeVarTuple

import numpy as np
from apache_beam.coders import RowCoder
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.typehints.decorators import IOTypeHints
from apache_beam.typehints.row_type import RowTypeConstraint
from google.protobuf.message import Message

from cybertron_transforms.usercode.origins import is_framework, is_installed, is_standard
from onyx_beam_runner.compat import pickling, run_marks
from onyx_beam_runner.fingerprints.arguments import of_options
from onyx_beam_runner.fingerprints.code import essence_of
from onyx_beam_runner.fingerprints.digests import IncomparableError
from onyx_beam_runner.fingerprints.stamps import stamp_of
from onyx_beam_runner.shipping.state.ownership import is_mock_class, namespace
from onyx_beam_runner.shipping.state.random_streams import GENERATORS, is_unseeded_shared
from onyx_beam_runner.shipping.state.reach import PIPELINE_PARTS
from onyx_beam_runner.shipping.state.snapshot import is_process_bound
from onyx_beam_runner.shipping.state.wrappers import CACHE_WRAPPER, WRAPPERS

# Of a mock, what it does when it is called. The rest is its history.
_OF_MOCKS = {"_mock_return_value", "_mock_side_effect", "_mock_children", "_mock_wraps"}
# Of what is bound to its process, such as a file or an event, what a worker's own takes over.
_OF_BOUND = ("name", "mode", "encoding", "_flag")
# Attributes that hold addresses or history, by the name of a class.
_UNSTABLE = {
    **run_marks.OF_CLASS,
    "Decorator": {"cls_ref"},
    "TypeAdapter": {"core_schema", "validator", "serializer"},  # Made from its type and config.
    "Enum": {"_inverted_"},
    "_VectorizerMixin": {"_stop_words_id"},
}
_UNSTABLE_IN = ("apache_beam.", "pydantic.", "enum", "sklearn.")
_NATIVE_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_NO_FIELDS = ("__dict__", "__weakref__", "__signature__")
_OF_MSGSPEC = ("StructConfig", "Factory", "Meta", "Decoder", "Encoder")
WRAPPING = (
    *(types.MethodType, types.BuiltinMethodType, staticmethod, classmethod, property),
    *(functools.partial, CACHE_WRAPPER, types.MappingProxyType, types.GeneratorType),
    *(ParamSpec, TypeVarTuple),
)
T = TypeVar("T")


class Reduced(NamedTuple):
    """An object as pickle sees it."""

    fields: list[tuple[Any, Any]]
    rest: object


def taken_apart(value: Any) -> object:
    """What stands for an object that is neither plain data, a function, a class nor a module."""
    for rule in _rules_for(type(value)):
        if (found := rule(value)) is not NotImplemented:
            return type(value).__bases__ if rule is _mock else type(value), found
    return _as_pickled(value)


def attributes_of(value: object, state: Mapping[Any, object]) -> list[tuple[Any, Any]]:
    """The attributes in `state`, without those that say nothing of what the object does."""
    unstable = _unstable_in(type(value))
    kept = {name: held for name, held in state.items() if name not in unstable}
    module = str(type(value).__module__)
    is_librarys = is_standard(module) or is_framework(module) or is_installed(module)
    # Code may loop over `vars(settings)`. A library's order may come from a set, and vary.
    is_ordered = type(value) is types.SimpleNamespace or not is_librarys
    return list(kept.items()) if is_ordered else by_name(kept)


def by_name(attributes: Mapping[Any, object]) -> list[tuple[Any, Any]]:
    return [(name, attributes[name]) for name in sorted(attributes, key=str)]


def kept_by_metaclass(kind: type) -> dict[str, object]:
    """What a native metaclass, such as msgspec's, holds outside the class's dict."""
    own = (meta for meta in type(kind).__mro__ if meta not in (type, object))
    return {name: value for meta in own for name, value in _native_fields(kind, meta).items()}


def _native_fields(value: object, kind: type) -> dict[str, object]:
    fields = {}
    for name, field in namespace(kind).items():
        if type(field) in _NATIVE_FIELDS and name not in _NO_FIELDS:
            with suppress(Exception):
                fields[name] = field.__get__(value)
    return fields


def _for_each_class(find: Callable[[type], T]) -> Callable[[type], T]:
    """Caches by id, since a metaclass can make a class unhashable."""
    known: dict[int, T] = {}

    def cached(kind: type) -> T:
        if id(kind) not in known:
            known[id(kind)] = find(kind)
            weakref.finalize(kind, known.pop, id(kind))
        return known[id(kind)]

    return cached


@_for_each_class
def _unstable_in(kind: type) -> frozenset[str]:
    bases = (base for base in kind.__mro__ if str(base.__module__).startswith(_UNSTABLE_IN))
    return run_marks.OF_ANY.union(*(_UNSTABLE.get(base.__name__, ()) for base in bases))


@_for_each_class
def _rules_for(kind: type) -> list[Callable[[Any], object]]:
    package = str(kind.__module__).partition(".")[0]
    rules = [
        (is_mock_class(kind), _mock),
        (run_marks.is_schema_class(kind), _row),
        *((issubclass(kind, kinds), rule) for kinds, rule in _RULES),
        (issubclass(kind, WRAPPING) or kind.__name__ == "FunctionWrapper", _wrapped),
        (issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())), _tensor),
        (package == "google" and kind.__name__.endswith("Descriptor"), _descriptor),
        (package == "msgspec" and kind.__name__ in _OF_MSGSPEC, _by_native_fields),
        (package == "rpds" and issubclass(kind, Mapping | AbstractSet), _unordered),
        (is_process_bound(kind), _bound),
    ]
    return [rule for applies, rule in rules if applies]


def _mock(mock: Any) -> object:
    magic = {k: v for k, v in vars(type(mock)).items() if is_mock_class(type(v)) or isfunction(v)}
    kept = {k: v for k, v in vars(mock).items() if k in _OF_MOCKS or k[0] != "_"}
    kept.pop("method_calls", None)
    return by_name(kept), by_name(magic)


def _row(row: Any) -> object:
    return [getattr(row, name) for name in type(row).__annotations__]


def _wrapped(wrapper: Any) -> object:
    recipe = next((one for one in WRAPPERS.values() if one.applies(wrapper)), None)
    return tuple(recipe.parts(wrapper)) if recipe else NotImplemented


def _descriptor(descriptor: Any) -> object:
    file = getattr(descriptor, "file", descriptor)
    return getattr(descriptor, "full_name", ""), getattr(file, "serialized_pb", None)


def _by_native_fields(value: object) -> object:
    return by_name(_native_fields(value, type(value)))


def _unordered(table: Any) -> object:
    """Its order differs in each process. `jsonschema` keeps its schemas in these."""
    return by_name(dict(table.items())) if isinstance(table, Mapping) else frozenset(table)


def _bound(value: Any) -> object:
    held = [getattr(value, name, None) for name in _OF_BOUND]
    is_thread = isinstance(value, threading.Thread)  # Its name is a running number.
    return [one for one in held if isinstance(one, str | bool) and not is_thread]


def _as_pickled(value: Any) -> object:
    kind = type(value)
    try:
        reduce = copyreg.dispatch_table.get(kind)
        reduced = reduce(value) if reduce else kind.__reduce_ex__(value, 5)  # type: ignore[call-arg]
    except RecursionError:
        raise
    except Exception:
        with suppress(Exception):  # Beam's pickler knows a few more kinds.
            return kind, pickling.dumps(value)
        raise IncomparableError(kind.__name__) from None
    if isinstance(reduced, str):  # It goes by name, as a decorated function or a ufunc does.
        own = namespace(value)
        module = sys.modules.get(str(getattr(value, "__module__", "")).partition(".")[0])
        held = [own.get(name) for name in ("__wrapped__", "py_func", "__supertype__")]
        return kind, reduced, held, getattr(module, "__name__", None)
    make, arguments, state, items, pairs, *_ = *reduced, None, None, None
    fields = []
    if type(state) is dict and all(type(name) is str and name.isidentifier() for name in state):
        fields, state = attributes_of(value, state), None
    elif type(state) is tuple and len(state) == 2 and hasattr(kind, "__slots__"):
        if type(state[1]) is dict:
            fields, state = attributes_of(value, state[1]), state[0]
    return Reduced(fields, (make, arguments, state, list(items or ()), list(pairs or ())))


def _array(array: Any) -> object:
    if type(array) is np.memmap and array.mode == "r" and type(array.base).__name__ == "mmap":
        stamp = stamp_of(str(array.filename))
        return array.dtype, array.shape, array.strides, array.offset, array.filename, stamp
    if type(array) not in (np.ndarray, np.memmap, np.recarray):
        return NotImplemented
    if array.dtype.names:  # The bytes between its fields are whatever the memory held.
        return array.dtype, [np.asarray(array[name]) for name in array.dtype.names]
    if array.dtype.kind in "OTU":
        return array.dtype, array.shape, array.ravel().tolist()
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8) if array.nbytes else b""
    return array.dtype, array.shape, memoryview(data)  # type: ignore[arg-type]


def _tensor(tensor: Any) -> object:
    """Its pickle holds the address of its storage."""
    data = tensor.detach().cpu()
    if data.is_quantized:
        return str(tensor.dtype), data.dequantize()
    if data.is_sparse:
        data = data.coalesce()
        return tuple(data.shape), data.indices(), data.values()
    raw = data.to_dense().contiguous().reshape(-1).view(sys.modules["torch"].uint8).numpy()
    return str(tensor.dtype), tuple(tensor.shape), str(tensor.device), tensor.requires_grad, raw


def _generator(generator: Any) -> object:
    if isinstance(generator, random.SystemRandom) or is_unseeded_shared(generator):
        return "unseeded"
    return NotImplemented


def _variable(variable: contextvars.ContextVar[Any]) -> object:
    with suppress(LookupError):
        return variable.name, variable.get()
    return variable.name


def _message(message: Any) -> object:
    return run_marks.without_schema_ids(message).SerializePartialToString(deterministic=True)


def _nothing(_: object) -> None:
    """Its class is all that counts."""


_WEAK_TABLES = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_RULES: tuple[tuple[Any, Callable[[Any], object]], ...] = (
    (types.CodeType, essence_of),
    ((bytearray, pickle.PickleBuffer), memoryview),
    ((set, frozenset), lambda items: (frozenset(items), by_name(namespace(items)))),
    ((collections.deque, *_VIEWS), lambda items: (list(items), getattr(items, "maxlen", None))),
    (enum.Enum, lambda member: attributes_of(member, vars(member))),
    (pathlib.PurePath, str),
    (np.ndarray, _array),
    (np.number, lambda number: (number.dtype.str, number.tobytes())),
    (GENERATORS, _generator),
    (Message, _message),
    (RowCoder, lambda coder: (coder.schema, coder.to_type_hint(), coder.components)),
    (RowTypeConstraint, lambda hint: hint.user_type),
    (IOTypeHints, lambda hints: (hints.input_types, hints.output_types)),
    (PipelineOptions, lambda options: of_options(options).for_steps),
    (logging.Logger, lambda logger: logger.name),
    (threading.local, lambda local: by_name(vars(local))),
    (contextvars.ContextVar, _variable),
    (weakref.ref, lambda reference: [reference()]),
    ((logging.Handler, type(os.environ), *_WEAK_TABLES, *PIPELINE_PARTS), _nothing),
    (io.IOBase, lambda file: None if file in (sys.stdout, sys.stderr) else NotImplemented),
)
