"""Beam's pickler, and the state of the process that pickled code relies on."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import IO, Any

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


def dump(value: object, file: IO[bytes]) -> None:
    cloudpickle.CloudPickler(file).dump(value)


def registrations() -> Iterator[Callable[[], object]]:
    """For each custom coder, logical type and schema here, a call that registers it elsewhere."""
    for kind, coder in coders.registry.get_custom_type_coder_tuples():
        yield partial(_register_coder, kind, coder)
    for logical_type in LogicalType._known_logical_types.copy_custom().by_urn.values():
        yield partial(LogicalType.register_logical_type, logical_type)
    for name, (kind, _) in list(SCHEMA_REGISTRY.by_id.items()):
        yield partial(_register_schema, name, kind)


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
def pickled_code() -> bool:
    return loads(dumps(lambda: 1))() == 1 and all(map(callable, registrations()))
