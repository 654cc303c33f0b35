"""What the built-in and library functions that records commonly pass through do with them.

A model returns None for a call that it does not understand, and then the arguments escape.
"""

import abc
import ast
import collections
import copy
import heapq
import itertools
import json
import math
import operator
import re
import statistics
from collections.abc import Callable, Hashable
from functools import partial, reduce
from typing import Any

import numpy as np
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import TimestampedValue

from cybertron_transforms.analysis import copies, parsing, searches
from cybertron_transforms.analysis.expressions import Expressions
from cybertron_transforms.analysis.frames import Arguments
from cybertron_transforms.analysis.operations import (
    calc,
    collect,
    folded,
    is_data,
    item,
    iterate,
    store,
    truth,
    unpack,
)
from cybertron_transforms.analysis.values import (
    NONE,
    UNKNOWN,
    Const,
    Live,
    Seq,
    Table,
    Tagged,
    Tuple,
    Value,
    const,
    live,
)

Model = Callable[[Expressions, Arguments, Hashable], Value | None]

_SCALAR_TYPES = (str, bytes, int, float, bool, dict, list, tuple)
# These are done with their arguments when they return. `dict` is not: it stores a `key=` function.
_EAGER = (
    *(sorted, min, max, sum, any, all, list, tuple, set, frozenset, next),
    *(collections.Counter, collections.deque, math.fsum, math.prod, np.fromiter),
    *(statistics.mean, statistics.fmean, statistics.median, statistics.mode),
    *(statistics.stdev, statistics.pstdev, statistics.variance, statistics.pvariance),
)


def model_of(function: object) -> Model | None:
    return _MODELS.get(id(function))


def runs_at_once(callee: Value, call: ast.Call) -> bool:
    """Whether the callee has finished with a generator or key function when it returns."""
    if callee in (live(min), live(max)) and len(call.args) > 1:
        return not isinstance(call.args[0], ast.GeneratorExp)  # It might be the result.
    if callee == live(collections.Counter) and call.keywords:
        return False
    return isinstance(callee, Live) and any(callee.target is eager for eager in _EAGER)


def _only(arguments: Arguments) -> Value | None:
    is_single = len(arguments.positional) == 1 and not arguments.keywords
    return arguments.positional[0] if is_single else None


def _len(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    def length(value: Value) -> Value:
        if is_data(value):
            return run.tracker.derive(value, "len")
        return folded(len, value.value) if isinstance(value, Const) else UNKNOWN

    value = _only(arguments)
    return None if value is None else run.tracker.each_option(value, length)


def _pure(name: str, run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if (value := _only(arguments)) is None:
        return None
    return run.tracker.each_option(value, lambda one: calc(run.tracker, f"{name}({{}})", one))


def _bool(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if (value := _only(arguments)) is None:
        return None
    true, false = truth(run.tracker, value)
    return run.tracker.join([(true, const(True)), (false, const(False))])


def _isinstance(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) != 2 or arguments.keywords:
        return None
    value, wanted = arguments.positional
    given = wanted.items if isinstance(wanted, Tuple) else (wanted,)
    classes = [one.target for one in given if isinstance(one, Live) and _asks_type(one.target)]
    if len(classes) != len(given):
        return None

    def check(one: Value) -> Value:
        if not is_data(one):
            return UNKNOWN
        if not one.term.is_field:
            return run.tracker.escape(one)
        if all(cls in _SCALAR_TYPES for cls in classes):
            names = "".join(f"{cls.__name__}, " for cls in classes)
            return run.tracker.derive(one, "type", f"isinstance({{}}, ({names}))")
        run.tracker.derive(one, "type", "")
        return UNKNOWN

    return run.tracker.each_option(value, check)


def _asks_type(cls: Any) -> bool:
    """False for a class with a metaclass of its own, which could look at the instance."""
    return type(cls) is type or (type(cls) is abc.ABCMeta and cls.__module__ == "collections.abc")


def _type(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if (value := _only(arguments)) is None:
        return None
    return _isinstance(run, Arguments([value, live(type)]), site)  # Uses only the value's type.


def _getattr(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    match arguments.positional:
        case [owner, Const(str(name))] if not arguments.keywords and name.isidentifier():
            return run.attribute(owner, name)
    return None


def _copy(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    value = _only(arguments)
    return None if value is None else collect(run.tracker, site, iterate(run.tracker, value))


def _list(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    return _copy(run, arguments, site) if arguments.values() else Seq(site)


def _some_element(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if arguments.keywords or not arguments.positional:
        return None
    source, *default = arguments.positional
    return run.tracker.any_of([iterate(run.tracker, source), *default])


def _any(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if (value := _only(arguments)) is None:
        return None
    truth(run.tracker, iterate(run.tracker, value))
    return UNKNOWN


def compare_all(
    run: Expressions, element: Value, keywords: dict[str, Value], site: Hashable
) -> None:
    """Marks the sort keys as wholly used. With no key function, the elements are the keys."""
    key = keywords.get("key", NONE)
    keys = element if key == NONE else run.call(key, Arguments([element]), (site, "key"))
    run.tracker.escape(keys, *(keywords[name] for name in keywords.keys() - {"key", "default"}))


def _sorted(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) != 1:
        return None
    element = iterate(run.tracker, arguments.positional[0])
    compare_all(run, element, arguments.keywords, site)
    return collect(run.tracker, site, element)


def _extreme(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    given = arguments.positional
    element = iterate(run.tracker, given[0]) if len(given) == 1 else run.tracker.any_of(given)
    compare_all(run, element, arguments.keywords, site)
    default = [arguments.keywords["default"]] if "default" in arguments.keywords else []
    return run.tracker.any_of([element, *default])


def _top(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    run.tracker.escape(arguments.positional[0])
    return _sorted(run, Arguments(arguments.positional[1:], arguments.keywords), site)


def _groupby(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) != 1 or set(arguments.keywords) != {"key"}:
        return None
    members = _sorted(run, arguments, (site, "members"))
    assert members is not None
    return collect(run.tracker, site, Tuple((UNKNOWN, members)))


def _enumerate(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if not arguments.positional:
        return None
    run.tracker.escape(*arguments.values()[1:])
    return collect(run.tracker, site, Tuple((UNKNOWN, iterate(run.tracker, arguments.values()[0]))))


def _zip(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    run.tracker.escape(*arguments.keywords.values())
    row = Tuple(tuple(iterate(run.tracker, source) for source in arguments.positional))
    return collect(run.tracker, site, row)


def _pairwise(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    value = _only(arguments)
    return None if value is None else _zip(run, Arguments([value, value]), site)


def _chain(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    return collect(run.tracker, site, *(iterate(run.tracker, one) for one in arguments.values()))


def _islice(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    run.tracker.escape(*arguments.values()[1:])
    return _copy(run, Arguments(arguments.values()[:1]), site)


def _map(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) < 2 or arguments.keywords:
        return None
    function, *sources = arguments.positional
    elements = Arguments([iterate(run.tracker, source) for source in sources])
    return collect(run.tracker, site, run.call(function, elements, (site, "map")))


def _filter(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if len(arguments.positional) != 2 or arguments.keywords:
        return None
    function, element = arguments.positional[0], iterate(run.tracker, arguments.positional[1])
    verdict = element
    if function != NONE:
        verdict = run.call(function, Arguments([element]), (site, "filter"))
    with run.tracker.assuming(truth(run.tracker, verdict)[0]):
        return collect(run.tracker, site, element)


def _getter(make: Any, run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    keys = [key.value for key in arguments.positional if isinstance(key, Const)]
    if not keys or len(keys) != len(arguments.values()):
        return None
    if make is operator.attrgetter and not all(type(key) is str for key in keys):
        return None
    return live(make(*keys))


def call_getter(run: Expressions, getter: Any, arguments: Arguments) -> Value | None:
    """Calls an `itemgetter` or an `attrgetter`."""
    if (owner := _only(arguments)) is None:
        return None
    keys = getter.__reduce__()[1]
    if type(getter) is operator.itemgetter:
        found = [item(run.tracker, owner, const(key)) for key in keys]
    else:
        found = [reduce(run.attribute, key.split("."), owner) for key in keys]
    return found[0] if len(found) == 1 else Tuple(tuple(found))


def _tagged(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    match arguments.positional:
        case [Const(str(tag)), value] if not arguments.keywords:
            return Tagged(value, tag)
    return None


def _timestamped(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if not arguments.positional:
        return None
    run.tracker.escape(*arguments.values()[1:])
    return Tagged(arguments.positional[0], None)


def _copied(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    value = _only(arguments)
    return None if value is None else copies.merged(run.tracker, [(None, value)])


def _deeply_copied(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    value = _only(arguments)
    return None if value is None else copies.deep_copy_of(run.tracker, value)


def _dict(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    table, source = Table((), site), _only(arguments)
    if not arguments.values():
        return table
    if not isinstance(source, Seq) or source.doubtful:  # Anything else might be a mapping.
        sources = [(None, one) for one in arguments.positional]
        named = [(const(name), value) for name, value in arguments.keywords.items()]
        return copies.merged(run.tracker, [*sources, *named])

    def add(pair: Value) -> Value:
        store(run.tracker, table, *unpack(run.tracker, pair, 2))
        return UNKNOWN

    run.tracker.each_option(iterate(run.tracker, source), add)
    run.tracker.put(table.pairs, UNKNOWN)  # The source's untracked pairs.
    return table


def _defaultdict(run: Expressions, arguments: Arguments, site: Hashable) -> Value | None:
    if _only(arguments) != live(list):
        return None
    table = Table((), site)
    store(run.tracker, table, UNKNOWN, Seq((site, "lists")))
    return table


_MODELLED: list[tuple[tuple[object, ...], Model]] = [
    ((len,), _len),
    *(((pure,), partial(_pure, pure.__name__)) for pure in (int, float, abs)),
    ((bool,), _bool),
    ((isinstance,), _isinstance),
    ((type,), _type),
    ((getattr,), _getattr),
    ((list,), _list),
    ((dict,), _dict),
    ((collections.defaultdict,), _defaultdict),
    ((tuple, iter, reversed), _copy),
    ((next,), _some_element),
    ((any, all), _any),
    ((sorted,), _sorted),
    ((min, max), _extreme),
    ((heapq.nlargest, heapq.nsmallest), _top),
    ((itertools.groupby,), _groupby),
    ((enumerate,), _enumerate),
    ((zip,), _zip),
    ((itertools.pairwise,), _pairwise),
    ((itertools.chain,), _chain),
    ((itertools.islice,), _islice),
    ((map,), _map),
    ((filter,), _filter),
    *(((make,), partial(_getter, make)) for make in (operator.itemgetter, operator.attrgetter)),
    ((TaggedOutput,), _tagged),
    ((TimestampedValue,), _timestamped),
    ((copy.copy,), _copied),
    ((copy.deepcopy,), _deeply_copied),
    ((json.loads,), parsing.loads),
    ((re.compile,), searches.compiled),
    *(
        ((getattr(re, name), getattr(re.Pattern, name)), partial(searches.search, name))
        for name in searches.METHODS
    ),
]
_MODELS = {id(function): model for functions, model in _MODELLED for function in functions}
