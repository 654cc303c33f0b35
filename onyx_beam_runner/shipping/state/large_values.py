"""Leaving out the large values that a worker's own import will make just as the driver has them."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import xxhash

from onyx_beam_runner.shipping.state.nodes import Attributes, Composite, Named, Node, Pickled

# Below this, sending a value to every worker costs less than one more import.
_LARGE_BYTES = 16 << 20
# It imports neither Beam nor the runner, and keeps the imports' prints out of its answer.
_DIGESTS_AFTER_IMPORT = """
import atexit, importlib, operator, os, pickle, sys, types, xxhash
answer = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
sys.path[:], sys.argv[:], names = pickle.load(sys.stdin.buffer)
for module, qualname in names:
    digest = xxhash.xxh3_128()
    value = operator.attrgetter(qualname)(importlib.import_module(module))
    file = types.SimpleNamespace(write=lambda data: digest.update(pickle.PickleBuffer(data).raw()))
    pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    print(digest.hexdigest(), file=answer, flush=True)
atexit._run_exitfuncs()  # They delete temporary files.
os._exit(0)
"""


def without_unchanged(nodes: Sequence[Node], holders: Mapping[Named, Attributes]) -> list[Node]:
    """Puts its name in place of each such value, which a new process finds by importing."""
    large = {
        number: (name, data)
        for holder, attributes in holders.items()
        for number, name, data in _large_in(nodes, holder, attributes)
    }
    found = list(nodes)
    if large:
        digests = _digests_after_import([name for name, _ in large.values()])
        for (number, (name, data)), digest in zip(large.items(), digests, strict=False):
            if xxhash.xxh3_128_hexdigest(data) == digest.decode():
                found[number] = name
    return found


def _digests_after_import(names: Sequence[Named]) -> list[bytes]:
    """The imports may start processes, which must neither be waited for nor be left behind."""
    with tempfile.TemporaryFile() as answer, suppress(OSError):
        process = subprocess.Popen(
            [sys.executable, "-c", _DIGESTS_AFTER_IMPORT],
            stdin=subprocess.PIPE,
            stdout=answer,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.communicate(pickle.dumps((sys.path, sys.argv, list(map(tuple, names)))))
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        answer.seek(0)
        return answer.read().split()
    return []


def _large_in(
    nodes: Sequence[Node], holder: Named, attributes: Attributes, depth: int = 2
) -> Iterator[tuple[int, Named, bytes]]:
    for key, number in attributes.values.items():
        if key in attributes.reassigned:
            continue
        node, name = nodes[number], Named(holder.module, f"{holder.qualname}.{key}".lstrip("."))
        whole = node.items if isinstance(node, Composite) else node
        if isinstance(whole, Pickled) and len(whole.data) > _LARGE_BYTES and not whole.is_random:
            yield number, name, whole.data
        elif isinstance(node, Composite) and depth:
            yield from _large_in(nodes, name, node.attributes, depth - 1)
