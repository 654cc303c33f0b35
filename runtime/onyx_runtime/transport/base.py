"""The interface through which a job's processes call each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping

from onyx_runtime.protocol.ids import Address, ExecutorId
from onyx_runtime.protocol.lifecycle import Credentials

__all__ = ["MEMBER_NAME", "Address", "Credentials", "Handler", "MessageEnvironment"]

Handler = Callable[[Iterator[bytes]], Iterable[bytes]]

MEMBER_NAME = "onyx-member"  # In every certificate of a job, whatever its holder's address.


class MessageEnvironment(ABC):
    """Two-way streams of messages of any size. Each process of a job has one.

    Messages are unpickled, so both ends must be authenticated before any is handed over.
    """

    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials

    @abstractmethod
    def serve(self, executor: ExecutorId, host: str, handlers: Mapping[str, Handler]) -> Address:
        """Starts to answer calls on `host`, each in a thread of its own."""

    @abstractmethod
    def call(self, address: Address, handler: str, requests: Iterable[bytes]) -> Iterator[bytes]:
        """Yields replies while it sends. Raises `UnreachableError` if the call breaks."""

    @abstractmethod
    def disconnect(self, address: Address) -> None:
        """Breaks the calls to an executor that is gone."""

    @abstractmethod
    def close(self) -> None: ...
