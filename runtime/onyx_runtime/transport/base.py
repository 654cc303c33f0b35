import hmac
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onyx_runtime.protocol.ids import ExecutorId

Handler = Callable[[Iterator[bytes]], Iterable[bytes]]

MEMBER_NAME = "onyx-member"  # In every certificate of a job, whatever its holder's address.


class Address(NamedTuple):
    executor: ExecutorId
    location: str


@dataclass(frozen=True, repr=False)
class TlsIdentity:
    """One member's side of mutual TLS, as PEM."""

    authority: bytes
    certificate: bytes
    key: bytes


@dataclass(frozen=True)
class Credentials:
    """Made for one job. They never appear in a log, a report or a command line."""

    secret: bytes = field(default_factory=lambda: secrets.token_bytes(32), repr=False)
    tls: TlsIdentity | None = None  # Set when calls cross a network.

    def proof(self, role: str, executor: ExecutorId) -> str:
        """Good for one side of calls to one executor, so useless to whoever inherits its port."""
        return hmac.new(self.secret, f"{role} {executor}".encode(), "sha256").hexdigest()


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
