"""Guesses which classes the records have. The shadow checks each guess against each record."""

import dataclasses
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from cybertron_transforms.usercode.origins import is_class
from cybertron_transforms.usercode.resolver import Resolver
from cybertron_transforms.wire.classes import field_names


class RecordClasses:
    def __init__(self, hinted: Iterable[type], resolver: Resolver) -> None:
        self._hinted = list(hinted)
        self._resolver = resolver
        self._nearby: dict[int, list[type]] = {}

    def likely(self) -> list[type]:
        """The hinted classes, then the dataclasses and named tuples in the consumer's globals."""
        for key, namespace in self._resolver.namespaces.items():
            if key not in self._nearby:
                self._nearby[key] = list(filter(_is_record_class, list(namespace.values())))
        nearby = (cls for classes in self._nearby.values() for cls in classes)
        return list(dict.fromkeys([*self._hinted, *nearby]))

    def member(self, name: str, is_property: bool) -> tuple[type, FunctionType] | None:
        """The likeliest class with a method or property of this name, and its function."""
        for classes in (self._hinted, self.likely()):
            owners = [cls for cls in classes if name in field_names(cls) or hasattr(cls, name)]
            if owners:
                break
        if not owners or any(name in field_names(cls) for cls in owners):
            return None
        found = self._resolver.record_member(owners[0], name, is_property)
        return None if found is None else (owners[0], found)


def _is_record_class(value: Any) -> bool:
    return is_class(value) and (dataclasses.is_dataclass(value) or bool(field_names(value)))
