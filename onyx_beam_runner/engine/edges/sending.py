"""The end of a stage: encoding each record the moment it is emitted."""

from collections.abc import Callable
from typing import Any

from cybertron_transforms.codec import escaped
from onyx_beam_runner.engine.codegen.code import Code
from onyx_beam_runner.engine.edges.pair_classes import prefix_for
from onyx_beam_runner.engine.edges.shrinking import Shrinker
from onyx_beam_runner.engine.edges.wire import TEMPLATE_MARK, Windows, Wire
from onyx_beam_runner.model.encodings import Consumption
from onyx_runtime.data.frames import RECORD_OVERHEAD
from onyx_runtime.data.writer import BlockWriter


class Sender:
    writer: BlockWriter

    def __init__(self, wire: Wire, producer: object, shrinker: Shrinker | None = None) -> None:
        self.wire, self._producer, self.shrinker = wire, producer, shrinker

    def start(
        self, writer: BlockWriter, is_plain: bool = False, reads_shrunk: bool = False
    ) -> None:
        self.writer = writer
        self.templates: set[bytes] = set()  # Those of the records that this task sent from columns.
        writer.decode_key = self.wire.decode_key
        if self.shrinker:
            self.shrinker.start(writer, is_plain, reads_shrunk)

    def legend(self) -> list[bytes]:
        """What this task's readers need to know."""
        own = [TEMPLATE_MARK + template for template in sorted(self.templates)]
        return own + (self.shrinker.legend() if self.shrinker else [])

    def write(self, code: Code, value: str, context: str) -> None:
        wire, key, pair = self.wire, "", value
        code.enter(self._producer)  # As in Beam, a value that will not encode is its maker's fault.
        if wire.is_pair:
            key, value = code.unpack_pair(value)
            code.line(f"{key} = {code.bind(wire.keys.encode)}({key})")
        if wire.consumption is Consumption.BY_KEY and code.type_of(pair) is not tuple:
            with code.block(f"if type({pair}) is not tuple:"):
                self._write_with_class(code, pair, key, value, context)
            with code.block("else:"):
                self._write_record(code, key, value, context)
        else:
            self._write_record(code, key, value, context)

    def _coder(self, code: Code) -> str:
        return self._bind_encoder(code, self.wire.values.encode)

    def _bind_encoder(self, code: Code, encode: Callable[[Any], bytes]) -> str:
        return code.bind(self.shrinker.codec.adapted(encode) if self.shrinker else encode)

    def _write_with_class(self, code: Code, pair: str, key: str, value: str, context: str) -> None:
        """Its value is never shrunk, since Cybertron takes the pair for a plain tuple."""
        whole = code.assign("encoded", f"{self._coder(code)}({value})")
        prefix = code.assign("prefix", f"{self._bind_encoder(code, prefix_for)}({pair})")
        is_escaped = self.wire.cybertron and self.wire.cybertron.needs_escapes
        sent = f"{code.bind(escaped)}({whole})" if is_escaped else whole
        self._write_append(code, key, sent, whole, context, prefix)

    def _write_record(self, code: Code, key: str, value: str, context: str) -> None:
        wire = self.wire
        if self.shrinker:
            value, whole = self.shrinker.write_encode(code, value, self._coder(code))
        else:
            value = whole = code.assign("encoded", f"{self._coder(code)}({value})")
        if wire.windows is not Windows.IN_KEY:
            self._write_append(code, key, value, whole, context)
            return
        window = code.variable("window")
        with code.block(f"for {window} in {context}.windows:"):
            suffix = f"{code.bind(wire.window_suffix)}({window})"
            key = code.assign("key", f"{key} + {suffix}" if key else suffix)
            self._write_append(code, key, value, whole, context)

    def _write_append(
        self, code: Code, key: str, value: str, whole: str, context: str, prefix: str = ""
    ) -> None:
        writer = code.assign("writer", f"{code.bind(self)}.writer")
        # By the whole size where it is known, so that a buffer's end does not depend on the gate.
        size = f"len({whole}) + {RECORD_OVERHEAD}"
        if self.wire.has_contexts:
            contexts = code.bind(self.wire.contexts)
            with code.block(f"if {context} is not {contexts}.latest:"):
                code.line(f"{contexts}.remember({context})")
            code.line(f"{writer}.contexts.append({prefix and f'{prefix} + '}{contexts}.encoded)")
        if prefix:
            size += f" + len({prefix})"
        if key:
            code.line(f"{writer}.keys.append({key})")
            size += f" + len({key})"
        if value != whole:
            with code.block(f"if {value} is not {whole}:"):
                code.line(f"{writer}.originals[len({writer}.values)] = {whole}")
        code.line(f"{writer}.values.append({value})")
        code.line(f"{writer}.room -= {size}")
        with code.block(f"if {writer}.room < 0:"):
            code.line(f"{writer}.flush()")
            if self.shrinker:
                code.line(f"{code.bind(self.shrinker.gate.reconsider)}()")
