"""How the records of one edge are laid out as key, value and context. Both ends use this."""

import struct
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import Any

from apache_beam.transforms.core import Windowing
from apache_beam.transforms.trigger import DefaultTrigger
from apache_beam.transforms.window import TimestampCombiner

from cybertron_transforms.codec import Codec
from cybertron_transforms.plan import ShrinkPlan
from cybertron_transforms.wire.delivery import may_start_with_any_byte
from onyx_beam_runner.engine.edges.contexts import ContextCodec
from onyx_beam_runner.model.components import CoderCalls, Components
from onyx_beam_runner.model.encodings import Consumption, Encoding

TEMPLATE_MARK = b"T"  # Starts an entry of a legend. Cybertron's start with a byte above 127.

_WINDOW_SIZE = struct.Struct("<I")
_USUAL_BYTES = 500  # What the memory budget allows for the smallest record, once it is decoded.


class Windows(Enum):
    IGNORED = auto()  # A group in the global window needs none.
    IN_KEY = auto()  # A record is sent once for each window, so grouping separates them.
    IN_CONTEXT = auto()


class Wire:
    def __init__(
        self, encoding: Encoding, components: Components, plan: ShrinkPlan | None = None
    ) -> None:
        self.consumption = encoding.consumption
        coder = components.coder(encoding.pcollection)
        self.windowing = components.windowing(encoding.pcollection)
        window_coder = components.window_coder(encoding.pcollection)
        self.is_pair = self.consumption in (
            Consumption.GROUPS,
            Consumption.BY_KEY,
            Consumption.MULTIMAP_VIEW,
        )
        self.key_coder = coder.key_coder() if self.is_pair else None
        self.keys = CoderCalls.of(self.key_coder) if self.is_pair else CoderCalls(bytes, bytes)
        self.value_coder = value_coder = coder.value_coder() if self.is_pair else coder
        self.values = CoderCalls.of(value_coder)
        self.plan = plan if plan and plan.shrinks else None
        self.may_be_shrunk = self.plan is not None  # A reader may find out that no record is.
        self._may_be_escaped = self.may_be_shrunk and may_start_with_any_byte(value_coder)
        # Side inputs get no legend.
        self.may_pack = self.consumption not in (
            Consumption.ITERABLE_VIEW,
            Consumption.MULTIMAP_VIEW,
        )
        self._templates: Any = None
        self.contexts = ContextCodec(window_coder)
        self.window_coder = CoderCalls.of(window_coder)
        self.window_suffix = lru_cache(4096)(self._window_suffix)
        self.windows = _window_layout(
            self.consumption, self.windowing, window_coder.is_deterministic()
        )
        needs_timestamps = self.windowing.timestamp_combiner != TimestampCombiner.OUTPUT_AT_EOW
        self.has_contexts = self.windows is Windows.IN_CONTEXT or (
            self.consumption is Consumption.GROUPS and needs_timestamps
        )

    @cached_property
    def cybertron(self) -> Codec | None:
        return Codec(self.plan, self.value_coder) if self.plan else None

    def learn_templates(self, legend: Iterable[bytes]) -> None:
        if entries := list(filter(is_template, legend)):
            from onyx_beam_runner.engine.edges.templates import Templates

            self._templates = self._templates or Templates(self.values.decode)
            self._templates.learn(entry.removeprefix(TEMPLATE_MARK) for entry in entries)

    def decode_all(self, values: list[bytes]) -> list[Any]:
        if self._templates:
            return self._templates.decode_all(values, self._decode_each)  # type: ignore[no-any-return]
        return self._decode_each(values)

    def _decode_each(self, values: list[bytes]) -> list[Any]:
        if (self.may_be_shrunk or self._may_be_escaped) and self.cybertron:
            return self.cybertron.decode_all(values)
        decode = self.values.decode
        # Not `map`, which would take a coder's StopIteration for the end of the data.
        return [decode(value) for value in values]

    def expansion(self) -> int:
        """How many times more memory than usual a record takes, decoded, for its encoded size."""
        if self.may_be_shrunk and self.cybertron:
            return 1 + self.cybertron.legend.decoded_bytes() // _USUAL_BYTES
        return 1

    def decode_key(self, key: bytes) -> Any:
        return self.keys.decode(self.split(key)[0] if self.windows is Windows.IN_KEY else key)

    def decode_key_and_window(self, key: bytes) -> tuple[Any, Any]:
        own, window = self.split(key)
        return self.keys.decode(own), self.window_coder.decode(window)

    def _window_suffix(self, window: object) -> bytes:
        encoded = self.window_coder.encode(window)
        return encoded + _WINDOW_SIZE.pack(len(encoded))

    @staticmethod
    def split(key: bytes) -> tuple[bytes, bytes]:
        """A key's own bytes, and those of the window that was added to it."""
        end = len(key) - _WINDOW_SIZE.size
        start = end - _WINDOW_SIZE.unpack_from(key, end)[0]
        return key[:start], key[start:end]


def is_template(entry: bytes) -> bool:
    return entry.startswith(TEMPLATE_MARK)


def has_default_trigger(windowing: Windowing) -> bool:
    return type(windowing.triggerfn) is DefaultTrigger


def _window_layout(
    consumption: Consumption, windowing: Windowing, windows_encode_alike: bool
) -> Windows:
    if consumption in (Consumption.ITERABLE_VIEW, Consumption.MULTIMAP_VIEW):
        return Windows.IN_KEY
    if consumption is Consumption.GROUPS and windowing.is_default():
        return Windows.IGNORED
    never_merge = windows_encode_alike and not windowing.windowfn.is_merging()
    if consumption is Consumption.GROUPS and never_merge:
        return Windows.IN_KEY
    return Windows.IN_CONTEXT
