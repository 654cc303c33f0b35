"""A script whose steps, elements and keys hold things that pickle looks up in `__main__`."""

import enum
import functools
import gc
import sys
import typing

import apache_beam as beam
import checks
import pricing
from apache_beam.testing.util import assert_that, equal_to

Metres = typing.NewType("Metres", int)
T = typing.TypeVar("T")
P = typing.ParamSpec("P")
RATES = {"eur": 1}
IS_REFERENCE = "FnApiRunner" in str(sys.argv)


class Nothing:
    def __reduce__(self):
        return "NOTHING"

    def __bool__(self):
        return self is not NOTHING


NOTHING = Nothing()


class Traced:
    """A decorator whose result is pickled by name, as a function is."""

    def __init__(self, function):
        functools.update_wrapper(self, function)

    def __call__(self, *args):
        return "traced", self.__wrapped__(*args)

    def __reduce__(self):
        return self.__qualname__


class Unit(enum.Enum):
    HOUR = ("h", 3600)
    MINUTE = ("min", 60)

    def __init__(self, symbol, seconds):
        self.symbol, self.seconds = symbol, seconds

    def longer_than(self, other):
        return self.seconds > other.seconds


class Status(int, enum.Enum):
    def __new__(cls, code, phrase):
        member = int.__new__(cls, code)
        member._value_, member.phrase = code // 100, phrase
        return member

    OK = 200, "Fine"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Prices:
    @staticmethod
    @functools.cache
    def of(name):
        return len(name) * rate("eur")

    @functools.lru_cache  # noqa: B019
    def double(self, n):
        return 2 * n


@functools.lru_cache(maxsize=64)
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


@functools.cache
def rate(currency):
    return RATES[currency]


@functools.cache
def unit_of(symbol):
    return next((unit for unit in Unit if unit.symbol == symbol), NOTHING)


@functools.singledispatch
def describe(value):
    return "anything"


@describe.register
def _(value: int):
    return "number"


@functools.cache
def kind_of(value):
    return describe(value)


@Traced
def negate(n):
    return -n


def square(n):
    return n * n


class Rule:
    def fallback(self):
        return Last()


class First(Rule):
    rate = 2


class Last(Rule):
    pass


class Inner(First):
    pass


class Own(pricing.Plan):
    pass


def names_below(base):
    if IS_REFERENCE:  # It leaves spare copies of the classes that it unpickles.
        gc.collect()
    return [(kind.__name__, *names_below(kind)) for kind in base.__subclasses__()]


@functools.cache
def parse(text: float):
    return text


RATES["eur"] = 3

with beam.Pipeline(argv=sys.argv[1:]) as p:
    units = p | beam.Create([Unit.HOUR, Unit.MINUTE, Unit.HOUR]) | beam.Reshuffle()
    counts = units | beam.combiners.Count.PerElement()
    seconds = counts | beam.MapTuple(lambda unit, count: Unit[unit.name].seconds * count)
    assert_that(seconds, equal_to([7200, 60]), label="Keys")
    functions = p | "Functions" >> beam.Create([square, fibonacci, NOTHING])
    results = functions | "Again" >> beam.Reshuffle() | beam.Map(lambda f: f is NOTHING or f(6))
    assert_that(results, equal_to([36, 8, True]), label="Elements")

checks.run(
    {
        "recursive cache": lambda: fibonacci(80) == 23416728348467685,
        "cache's size": lambda: fibonacci.cache_info().maxsize == 64,
        "cache's globals": lambda: rate("eur") == 3,
        "cached methods": lambda: (Prices.of("ab"), Prices().double(2)) == (6, 4),
        "new type": lambda: Metres(3) == 3 and Metres.__supertype__ is int,
        "type variables": lambda: (T.__name__, P.__name__) == ("T", "P"),
        "sentinel": lambda: unit_of("?") is NOTHING,
        "dispatch": lambda: (kind_of(1), kind_of("")) == ("number", "anything"),
        "decorator": lambda: negate(1) == ("traced", -1),
        "enum's init": lambda: unit_of("h") is Unit.HOUR and Unit.HOUR.longer_than(Unit.MINUTE),
        "enum's new": lambda: (Status(2).phrase, Status.OK + 1) == ("Fine", 201),
        "subclasses": lambda: names_below(Rule) == [("First", ("Inner",)), ("Last",)],
        "a module's subclasses": lambda: names_below(pricing.Plan) == [("Free",), ("Own",)],
        "annotations": lambda: typing.get_type_hints(parse.__wrapped__) == {"text": float},
        "flags": lambda: Access.READ in Access(3),
    }
)
