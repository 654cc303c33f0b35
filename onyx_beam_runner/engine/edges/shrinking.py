"""The sending side of an edge on which Cybertron may shrink the values."""

from typing import NamedTuple

from cybertron_transforms.codec import MAGIC, Codec, escaped
from cybertron_transforms.gate import Gate
from onyx_beam_runner.engine.codegen.code import Code
from onyx_runtime.data.digest import value_hash

SOME_SHRUNK = b""  # The entry of a legend which says that the readers must check their guards.


class Saving(NamedTuple):
    """What one task did on one channel."""

    saved_bytes: int
    records: int  # That were sent otherwise than their coder would have.
    switches: int


class Shrinker:
    def __init__(self, codec: Codec, nanoseconds_per_byte: float | None) -> None:
        self.gate = Gate(codec, nanoseconds_per_byte)
        self.saved_bytes = self.records = 0
        self._legend = codec.legend
        self._needs_escapes = codec.needs_escapes

    def start(self, is_plain: bool) -> None:
        """`is_plain` is true once the edge has stepped back."""
        if is_plain:
            self.gate.close()
        self.saved_bytes = self.records = self.gate.switches = 0
        self.gate.reconsider()

    def saving(self) -> Saving:
        return Saving(self.saved_bytes, self.records, self.gate.switches)

    def legend(self) -> list[bytes]:
        """What this task's readers need to know. Nothing, if it has sent every record whole."""
        return [SOME_SHRUNK, *self._legend.entries] if self.records else []

    def write_shrink(self, code: Code, value: str, whole: str) -> str:
        """Writes the code that shrinks a value if the gate is open. Returns the bytes' variable."""
        sent = code.assign("sent", whole)
        shrink = code.assign("shrink", f"{code.bind(self.gate)}.shrink")
        with code.block(f"if {shrink} is not None:"):
            code.line(f"{sent} = {shrink}({value}, {whole})")
        if self._needs_escapes:
            with code.block(f"elif {whole}[:1] == {MAGIC!r}:"):
                code.line(f"{sent} = {code.bind(escaped)}({whole})")
        return sent

    def write_account(self, code: Code, writer: str, sent: str, whole: str) -> None:
        """Writes the code that counts a saving, and gives the digest the whole value's hash."""
        with code.block(f"if {sent} is not {whole}:"):
            code.line(
                f"{writer}.stands_for[len({writer}.values)] = {code.bind(value_hash)}({whole})"
            )
            own = code.bind(self)
            code.line(f"{own}.saved_bytes += len({whole}) - len({sent})")
            code.line(f"{own}.records += 1")
