"""Letting a worker ask the driver or the other nodes a question, by way of its actor."""

import os
import pickle
import secrets
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from typing import Any

_VARIABLE = "ONYX_DRIVER_LINE"


def open_line(answer: Callable[[bytes], bytes]) -> None:
    """Listens for questions from processes that inherit this one's environment."""
    key = secrets.token_hex(32)
    # An abstract socket leaves no file behind when the actor is killed.
    abstract = f"\0onyx-{secrets.token_hex(16)}" if sys.platform == "linux" else None
    listener = Listener(abstract, "AF_UNIX", backlog=128, authkey=key.encode())
    os.environ[_VARIABLE] = f"{key} {os.fsencode(listener.address).hex()}"

    def reply(connection: Any) -> None:
        with connection, suppress(EOFError, OSError):
            connection.send_bytes(answer(connection.recv_bytes()))

    def serve() -> None:
        while True:
            with suppress(AuthenticationError, EOFError, OSError):
                threading.Thread(target=reply, args=[listener.accept()], daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()


def ask_driver(question: Callable[[], Any]) -> Any:
    """Calls `question` in the driver. If it raises there, the job fails."""
    return _ask(question, everyone=False)


def ask_everyone(question: Callable[[], Any]) -> tuple[Any, list[tuple[str, Any]]]:
    """Calls `question` in the driver and on each node, by address. Answers may be cached."""
    drivers, by_node = _ask(question, everyone=True)
    return drivers, by_node


def _ask(question: Callable[[], Any], everyone: bool) -> Any:
    key, address = os.environ[_VARIABLE].split()
    with Client(os.fsdecode(bytes.fromhex(address)), "AF_UNIX", key.encode()) as connection:
        connection.send((pickle.dumps(question), everyone))
        return connection.recv()
