"""Sorting a job's plug-in classes by the interface that each implements."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from onyx_ir.properties import Store
from onyx_runtime.scheduler.base import NearestThenIdlest, Scheduler, SchedulingPolicy
from onyx_runtime.scheduler.standard import StandardScheduler
from onyx_runtime.stores.base import DataStore
from onyx_runtime.stores.local import LocalFileStore, MemoryStore, SpillingStore
from onyx_runtime.stores.remote import RemoteFileStore
from onyx_runtime.transport.base import MessageEnvironment
from onyx_runtime.transport.grpc_environment import GrpcEnvironment

_BUILT_IN_STORES = (SpillingStore, MemoryStore, LocalFileStore, RemoteFileStore)
_INTERFACES = (DataStore, Scheduler, SchedulingPolicy, MessageEnvironment)


@dataclass(frozen=True)
class Plugins:
    stores: Mapping[str, type[DataStore]]
    scheduler: type[Scheduler]
    scheduling_policy: type[SchedulingPolicy]
    message_environment: type[MessageEnvironment]

    @classmethod
    def of(cls, classes: Iterable[type] = ()) -> "Plugins":
        classes = list(dict.fromkeys(classes))
        for found in classes:
            _check(found)
        stores: dict[str, type[DataStore]] = {store.name: store for store in _BUILT_IN_STORES}
        own = [found for found in classes if issubclass(found, DataStore)]
        for name in {store.name for store in own}:
            stores[name] = _only([store for store in own if store.name == name], DataStore)
        return cls(
            stores,
            _only(classes, Scheduler) or StandardScheduler,
            _only(classes, SchedulingPolicy) or NearestThenIdlest,
            _only(classes, MessageEnvironment) or GrpcEnvironment,
        )


def _check(found: object) -> None:
    if not (isinstance(found, type) and issubclass(found, _INTERFACES)):
        names = ", ".join(interface.__name__ for interface in _INTERFACES)
        raise ValueError(f"The plug-in {found!r} is not a subclass of any of {names}.")
    if missing := found.__abstractmethods__:
        raise ValueError(f"The plug-in {found.__name__} lacks {', '.join(sorted(missing))}.")
    if issubclass(found, DataStore) and getattr(found, "name", Store.MASTER) == Store.MASTER:
        raise ValueError(f"The data store {found.__name__} needs a `name` other than 'master'.")


def _only(classes: list[type], interface: type) -> Any:
    found = [candidate for candidate in classes if issubclass(candidate, interface)]
    if len(found) > 1:
        names = " and ".join(candidate.__name__ for candidate in found)
        raise ValueError(f"The policies conflict: {names} are each a {interface.__name__}.")
    return found[0] if found else None
