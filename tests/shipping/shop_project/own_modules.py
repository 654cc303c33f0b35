"""A script that changes its own modules before it runs a pipeline."""

import importlib
import os
import random
import sys
import types
from unittest import mock

import checks
import config
import pricing
import regions.north.rates

RUN_ID, original_store = config.RUN_ID, config.Store.label
config.LIMIT, config.ADDED, config.REPLACED, config.LEVEL = 8, "new", [2], config.Level.HIGH
del config.OBSOLETE
config.TABLE["a"] = 10
config.TABLE["nested"]["c"] = 3
config.WORDS.add("a")
config.BY_LETTER["x"].append("xylem")
config.RECENT.extend("abc")
config.ORDERED.move_to_end("a")
config.LARGE[17] = "changed"
config.REGIONS[config.Region("n")] = "north"
config.OPTIONS.mode, config.STORE.name, config.LIMITS.most = "fast", "main", 5
config.BAG["size"] = 4
config.TENANT.set("acme")
config.LOCAL.user = "ann"
config.Store.retries = 2
config.Store.label = lambda self: original_store(self) + " and patched"
config.greet.__defaults__ = ("hi",)
config.Late = type("Late", (config.Store,), {"__module__": "config", "retries": 6})
config.client = mock.MagicMock(**{"fetch.return_value.status": 200, "__len__.return_value": 3})
config.set_rate(3)
config.add(5)
config.connection()
config.describe.register(int, lambda _: "number")
pricing.DISCOUNT = 1
regions.north.rates.TAX = 7
importlib.import_module("regions.south").TAX = 9
os.environ["SHOP_REGION"] = "north"

built = sys.modules["built"] = types.ModuleType("built")
exec("FACTOR = 1\ndef scale(n): return n * FACTOR\nclass Box:\n size = 2", vars(built))
built.FACTOR = 4


@config.register
def doubled(price):
    return 2 * price


def by_computed_name(side="south"):
    return importlib.import_module(f"regions.{side}").TAX == 9


def imported_inside():
    import config as settings

    return settings.LIMIT == 8


def works(connection):
    return connection.execute("select 1").fetchone() == (1,)


checks.run(
    {
        "assigned": lambda: config.LIMIT == 8,
        "added": lambda: config.ADDED == "new",
        "deleted": lambda: not hasattr(config, "OBSOLETE"),
        "by getattr": lambda: getattr(config, "limits".upper()).most == 5,
        "made by import": lambda: config.RUN_ID == RUN_ID,
        "beside the file": lambda: (config.FOLDER / "config.py").exists(),
        "imported earlier": lambda: (pricing.LIMIT, pricing.REPLACED) == (0, [1]),
        "replaced": lambda: (config.REPLACED, pricing.REPLACED) == ([2], [1]),
        "same table": lambda: pricing.TABLE is config.TABLE and pricing.TABLE["a"] == 10,
        "nested": lambda: config.TABLE["nested"] == {"b": 2, "c": 3},
        "sentinel": lambda: config.TABLE["missing"] is config.MISSING,
        "default argument": lambda: config.or_default() == 10,
        "bound method": lambda: config.look_up("a") == 10,
        "set": lambda: sorted(config.WORDS) == ["a", "the"],
        "defaultdict": lambda: config.BY_LETTER["x"] + config.BY_LETTER["y"] == ["xylem"],
        "deque": lambda: (list(config.RECENT), config.RECENT.maxlen) == (["b", "c"], 2),
        "order": lambda: list(config.ORDERED) == ["b", "a"],
        "large": lambda: config.LARGE[17] == "changed",
        "object as key": lambda: config.REGIONS[config.Region("n")] == "north",
        "namespace": lambda: config.OPTIONS.mode == "fast",
        "dict subclass": lambda: config.BAG.size == 4,
        "enum": lambda: config.LEVEL is config.Level.HIGH,
        "object": lambda: pricing.STORE.name == "main" and works(pricing.STORE.connection),
        "own connection": lambda: works(config.DATABASE) and not config.LOCK.locked(),
        "connection on demand": lambda: works(config.connection()),
        "context variable": lambda: config.TENANT.get() == "acme",
        "thread's own": lambda: config.LOCAL.user == "ann",
        "class attribute": lambda: config.Store.attempts() == 3,
        "method": lambda: config.Store().label() == "plain and patched",
        "added class": lambda: config.Late.attempts() == 7,
        "defaults": lambda: config.greet() == "hi",
        "mock": lambda: config.client.fetch(1).status == 200 and len(config.client) == 3,
        "setter": lambda: config.rate() == 3,
        "closure": lambda: config.add(0) == 5,
        "dispatch": lambda: (config.describe(1), config.describe("")) == ("number", "anything"),
        "cached": lambda: config.cached_limit() == 8,
        "lambda in table": lambda: config.OPERATIONS["scale"](2) == 16,
        "registry": lambda: [handle(5) for handle in config.HANDLERS.values()] == [4, 10],
        "registered once": lambda: pricing.DISCOUNT == 1 and config.NAMES == ["pricing"],
        "shared generator": lambda: config.random.__self__ is random.random.__self__,
        "namespace package": lambda: pricing.tax() == 7,
        "imported inside": imported_inside,
        "computed import": by_computed_name,
        "built module": lambda: built.scale(built.Box.size) == 8,
        "environment": lambda: config.region() == "north",
    }
)
