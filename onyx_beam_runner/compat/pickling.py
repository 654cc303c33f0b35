"""Beam's pickler, and the state of the process that pickled code relies on."""

import io
import pkgutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from apache_beam import coders
from apache_beam.internal import cloudpickle_pickler, pickler
from apache_beam.internal.cloudpickle import cloudpickle
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_context import scoped_pipeline_options
from apache_beam.options.value_provider import RuntimeValueProvider
from apache_beam.typehints.schema_registry import SCHEMA_REGISTRY
from apache_beam.typehints.schemas import LogicalType

from cybertron_transforms.compat.probes import probe

uses_dill: Callable[[], bool] = pickler.is_currently_dill


def dumps(value: object) -> bytes:
    """Pickles as Beam pickles user code, without its slow compression."""
    return bytes(cloudpickle_pickler._dumps(value))


def loads(data: bytes) -> Any:
    return cloudpickle_pickler._loads(data)


def dumps_with(
    value: object, reduce: Callable[[Any], Any], by_value: Sequence[ModuleType] = ()
) -> bytes:
    """Pickles as `dumps` does, but asks `reduce` first, and takes the modules for unimportable."""
    dumps(None)  # Beam adds its reducers for locks and flags to the class's table as it pickles.
    added = [m for m in by_value if m.__name__ not in cloudpickle.list_registry_pickle_by_value()]
    file = io.BytesIO()
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        _AskingPickler(file, reduce).dump(value)
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


class _AskingPickler(cloudpickle.CloudPickler):
    def __init__(self, file: io.BytesIO, reduce: Callable[[Any], Any]) -> None:
        super().__init__(file, config=cloudpickle_pickler.DEFAULT_CONFIG)
        self._reduce = reduce

    def reducer_override(self, value: object) -> Any:
        found = self._reduce(value)
        return super().reducer_override(value) if found is NotImplemented else found


class Registration(NamedTuple):
    """A custom coder, logical type or schema here, with the calls that register it elsewhere."""

    name: str
    code: object  # What runs when it is used.
    register: Callable[[], object]
    refuse: Callable[[Any], object] | None  # Registers an object that raises, in its place.


def registrations() -> Iterator[Registration]:
    for kind, coder in coders.registry.get_custom_type_coder_tuples():
        name = f"the coder {coder.__name__}"
        yield Registration(
            name, coder, partial(_register_coder, kind, coder), partial(_refuse_coder, kind)
        )
    known = LogicalType._known_logical_types.copy_custom()
    for urn, logical in known.by_urn.items():
        kinds = [kind for kind, found in known.by_language_type.items() if found is logical]
        yield Registration(
            f"the logical type {logical.__name__}",
            logical,
            partial(LogicalType.register_logical_type, logical),
            partial(_refuse_logical_type, urn, kinds),
        )
    # Without its entry, a schema's rows are of a class that Beam makes up.
    for name, (kind, _) in list(SCHEMA_REGISTRY.by_id.items()):
        register, refuse = partial(_register_schema, name, kind), partial(_register_schema, name)
        yield Registration(
            f"the row type {getattr(kind, '__name__', name)}", None, register, refuse
        )


def _refuse_coder(kind: type, refusal: Any) -> None:
    coders.registry._coders[coders.registry._normalize_typehint_type(kind)] = refusal


def _refuse_logical_type(urn: str, kinds: Sequence[type], refusal: Any) -> None:
    LogicalType._known_logical_types.by_urn[urn] = refusal
    LogicalType._known_logical_types.by_language_type.update(dict.fromkeys(kinds, refusal))


def _register_coder(kind: type, coder: type) -> None:
    coders.registry.register_coder(kind, coder)


def _register_schema(name: str, kind: type) -> None:
    SCHEMA_REGISTRY.by_id.setdefault(name, (kind, None))


def adopt_options(options: PipelineOptions, main: ModuleType) -> object:
    """Sets Beam up in a worker as its own harness would. The result must be kept alive."""
    values = options._all_options  # Each `view_as` would build a parser.
    pickler.set_library(values["pickle_library"])
    if uses_dill():
        pickler.dill_pickler.dill._dill._main_module = main
    coders.registry.update_compatibility_version = values.get("update_compatibility_version")
    FileSystems.set_options(options)
    RuntimeValueProvider.set_runtime_options({})
    with suppress(ImportError):  # From Beam 2.78, experiments can turn metrics off.
        flags = pkgutil.resolve_name("apache_beam.metrics.metrics_flag:MetricsFlag")
        flags.set_default_pipeline_options(options)
    scope = scoped_pipeline_options(options)
    scope.__enter__()
    return scope


@probe("how code and registries are pickled")
def pickled_code() -> object:
    asked = dumps_with([threading.Lock(), 1j], lambda v: (str, ()) if v == 1j else NotImplemented)
    is_listed = all(callable(found.register) for found in registrations())
    has_table = coders.registry._coders[coders.registry._normalize_typehint_type(int)]
    has_tables = has_table and LogicalType._known_logical_types.by_language_type
    return loads(dumps(lambda: 1))() == 1 and loads(asked)[1] == "" and is_listed and has_tables
