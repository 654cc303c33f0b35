"""Encoding a worker's text as the driver's stream would, and writing the bytes to that stream."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple


class TextFormat(NamedTuple):
    """How a worker turns text into bytes."""

    encoding: str
    errors: str
    newline: str = "\n"


# Keeps any text whole, for a stream that must be given text.
_LOSSLESS = TextFormat("utf-8", "surrogatepass")


def format_for(stream: Any) -> TextFormat:
    if not _takes_bytes(stream):
        return _LOSSLESS
    # A stream has no attribute for its `newline` argument, but does refer to it.
    is_crlf = any(type(held) is str and held == "\r\n" for held in gc.get_referents(stream))
    return TextFormat(stream.encoding, stream.errors, "\r\n" if is_crlf else "\n")


def redirect_output(stdout: int, stderr: int) -> None:
    """Sends stdout and stderr to pipes, by descriptor so as to catch C code and children too."""
    for fd, pipe in ((1, stdout), (2, stderr)):
        os.dup2(pipe, fd)
        os.close(pipe)


def open_standard_stream(name: str, fd: int, text: TextFormat) -> None:
    stream = open(fd, "w", 1, *text, closefd=False)  # noqa: SIM115 - For the life of the process.
    stream.buffer.raw.name = f"<{name}>"  # type: ignore[attr-defined]
    setattr(sys, name, stream)
    setattr(sys, f"__{name}__", stream)


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(AttributeError, OSError, ValueError):  # User code closed or replaced it.
            stream.flush()  # type: ignore[union-attr]


def write_output(stream: Any, data: bytes) -> None:
    """Writes a worker's bytes to one of the driver's streams, which may take only text."""
    if not _takes_bytes(stream):
        text: str | None
        try:
            text = data.decode(_LOSSLESS.encoding, _LOSSLESS.errors)
        except UnicodeDecodeError:
            text = None if hasattr(stream, "buffer") else data.decode(errors="backslashreplace")
        if text is not None:
            stream.write(text)
            return
    stream.flush()
    rest = memoryview(data)
    while rest:  # Under `python -u` the buffer is a raw file, which may take only a part.
        rest = rest[stream.buffer.write(bytes(rest)) or 0 :]


def _takes_bytes(stream: Any) -> bool:
    """Whether encoded lines can go straight to the stream's buffer.

    A tee or a notebook's stream must see the text, and UTF-16 or a byte order mark cannot be cut
    into lines.
    """
    is_plain = getattr(type(stream), "write", None) is io.TextIOWrapper.write
    return is_plain and "write" not in vars(stream) and "\n".encode(stream.encoding) == b"\n"
