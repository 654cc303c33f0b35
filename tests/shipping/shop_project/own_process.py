"""A script that uses its module's clients before its steps do."""

import builtins
import gettext
import os
import sys
import threading
import types
from pathlib import Path

_padding = [os.dup(1) for _ in range(30)]  # So that the workers' descriptors differ.

import checks  # noqa: E402
import clients  # noqa: E402
import config  # noqa: E402


def borrows():
    with clients.borrowed() as connection:
        return clients.works(connection)


def names_a_field_alike():
    record = {"model": None}
    record["model"] = next(clients.model)
    return record == {"model": 0}


def imports_a_stand_in():
    import stand_in

    return stand_in.size == 2


used_here_too = {
    "behind a flag": lambda: clients.works(clients.opened()),
    "in a table": lambda: clients.works(clients.by_name("main")),
    "under a key": lambda: clients.works(clients.in_state()) and clients.STATE["limit"] == 8,
    "in a pool": borrows,
    "in a closure": lambda: clients.works(clients.remembered()),
    "in an object": lambda: clients.works(clients.store().link),
    "in a property": lambda: clients.works(clients.SERVICE.cached),
    "in a cache": lambda: clients.works(clients.cached_store().link),
    "thread on demand": lambda: clients.SERVICE.answers(),
    "library's thread": lambda: clients.listens(),
    "library set up once": lambda: clients.arm(),
}
clients.STATE["limit"] = clients.settings("north").limit = clients.Packed.unit = 8
assert all(check() for check in used_here_too.values())
clients.READY.set()
config.rows = None
Path(clients.FOLDER.name, "given").touch()
gettext.install("shop")
sys.modules["stand_in"] = types.SimpleNamespace(size=2)

checks.run(
    used_here_too
    | {
        "ids": lambda: (os.getpid(), threading.get_ident()) == (clients.PID, clients.THREAD),
        "descriptor": lambda: os.pread(clients.DESCRIPTOR, 3, 0) == b'"""',
        "pipe": lambda: os.write(clients.PIPE, b"a") == 1,
        "files": lambda: all(file.write("a") for file in clients.FILES),
        "database": lambda: clients.works(clients.DATABASE),
        "folder": lambda: Path(clients.FOLDER.name, "given").exists(),
        "scratch": lambda: Path(clients.SCRATCH, "result").write_text("a") == 1,
        "event": lambda: clients.READY.is_set(),
        "cached settings": lambda: clients.settings("north").limit == 8,
        "field of the same name": names_a_field_alike,
        "global of the same name": lambda: config.rows is None and next(clients.rows) == 0,
        "odd classes": lambda: (clients.ODD.size, clients.Packed.unit) == (1, 8),
        "translator": lambda: builtins._("word") == "word",
        "stand-in": imports_a_stand_in,
    }
)
assert Path(clients.SCRATCH, "result").exists()
