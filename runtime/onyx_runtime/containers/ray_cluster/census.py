"""Putting a worker's question to the driver and to every node of the job."""

import pickle
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache

import ray
from ray.exceptions import OutOfMemoryError, RayActorError

from onyx_runtime.containers.ray_cluster.lease import Lease, Placed

_REMEMBERED = 4096

Answers = tuple[object, list[tuple[str, object]]]


class Census:
    """Every worker asks the same things, so the answers stand until the nodes change."""

    def __init__(self, nodes: Callable[[], Mapping[Placed, Lease]]) -> None:
        self._nodes = nodes
        self._remembered = lru_cache(_REMEMBERED)(_take)
        self._lock = threading.Lock()

    def ask(self, question: bytes) -> Answers:
        with self._lock:
            return self._remembered(question, tuple(self._nodes().items()))


def _take(question: bytes, nodes: tuple[tuple[Placed, Lease], ...]) -> Answers:
    asked = [(node.host, lease.look(question)) for node, lease in nodes]
    drivers, by_node = pickle.loads(question)(), []
    for host, answer in asked:
        with suppress(RayActorError, OutOfMemoryError):  # A node that is gone has no say.
            by_node.append((host, ray.get(answer)))
    return drivers, by_node
