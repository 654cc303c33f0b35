"""Seeded DoFns and CombineFns, with private methods, f-string keys, and generators that are given
to library functions."""

import random

from tests.cybertron.harness import compare
from tests.cybertron.random_programs import load

SOURCE = """\
import math, statistics
from collections import Counter
import apache_beam as beam

PREFIX = 'n'

class Base:
    def __init__(self):
        self.index = 1
    def __pick(self, r):
        return {base_pick}
    def inherited(self, r):
        return self.__pick(r)

class {name}(Base, beam.DoFn):
    def __pick(self, r):
        return {own_pick}
    def process(self, group):
        rs = list(group[1])
{process}

class Fold(Base, beam.CombineFn):
    def create_accumulator(self):
        return []
    def __pick(self, r):
        return {fold_pick}
    def add_input(self, kept, r):
{add_input}
"""
KEYS = [
    *["'n0'", "'n1'", "'n2'", "f'n{self.index}'", "f'{PREFIX}{self.index}'", "f'{PREFIX}0'"] * 10,
    *["f'n{2:d}'", "f'n{self.index!r}'", "f'n{1:02}'", "f'{PREFIX!r}'", "f'n{True}'"],
    "f'n{r[\"n0\"] % 3}'",
]
DRAINS = ["statistics.mean", "statistics.median", "math.fsum", "Counter", "sum", "sorted", "max"]


def field(rng):
    return rng.choice(["r[{}]", "r.get({}, 0)", "r.get({}, 0)"]).format(rng.choice(KEYS))


def number(rng):
    return rng.choice([field(rng), field(rng), "self.__pick(r)", "self.inherited(r)"])


def condition(rng):
    return rng.choice(["r['kind'] == 'a'", f"{number(rng)} > 1", f"{rng.choice(KEYS)} in r"])


def process(rng, combines):
    lines = ["self.index = 2"] * (rng.random() < 0.1)
    if combines:
        key = rng.choice(["r['kind']", "r['kind']", "None", number(rng)])
        value = rng.choice(["r", "r", "r", "r.copy()", "{**r, 'n1': 5}", "r['inner']"])
        return [*lines, "for r in rs:", f"    yield {key}, {value}"]
    for _ in range(rng.randint(1, 3)):
        item = rng.choice([number(rng)] * 9 + ["r"])
        generator = f"({item} for r in rs{rng.choice(['', f' if {condition(rng)}'])})"
        lines += ["try:", f"    yield {rng.choice(DRAINS)}({generator})"]
        lines += ["except Exception as error:", "    yield repr(error)"]
    return lines


def add_input(rng):
    def statement():
        kept = rng.choice([number(rng)] * 6 + ["r", "r['blob'][:2]", "[r]", "r.get('inner')"])
        return rng.choice(
            [
                *[f"kept.append({kept})", f"kept += [{kept}]", f"kept[:1] = [{kept}]"] * 2,
                *[f"return [*kept, {kept}]", f"kept = kept + [({kept}, 1)]"] * 2,
                f"kept.extend({kept} for _ in range(2))",
                "r['kind'] = 'a'",
                "r.pop('n2', None)",
                "self.index = 0",
            ]
        )

    lines = []
    for _ in range(rng.randint(1, 3)):
        test = rng.choice([condition(rng), condition(rng), "len(kept) % 2"])
        lines += rng.choice([[statement()], [f"if {test}:", f"    {statement()}"]])
    # One object serves the runs with and without encoding, so each call starts alike.
    reset = ["self.index = 1"] * any("self.index = " in line for line in lines)
    return [*reset, *lines, "return kept"]


def record(rng, depth=1):
    made = {f"n{n}": rng.randrange(4) for n in range(3) if rng.random() < 0.98}
    made |= {"n01": 7, "nTrue": 8, "'n'": 9, "kind": rng.choice("ab"), "blob": "y" * 60}
    return made | {"inner": record(rng, 0)} if depth else made


def check_seed(seed):
    """Returns how many of the seed's records were shrunk, and how many there were."""
    rng = random.Random(seed)
    combines, name = seed % 2, rng.choice(["Consume", "_Consume", "__Consume"])
    bodies = {"process": process(rng, combines), "add_input": add_input(rng)}
    source = SOURCE.format(
        name=name,
        **{f"{owner}_pick": field(rng) for owner in ("base", "own", "fold")},
        **{key: "\n".join(" " * 8 + line for line in lines) for key, lines in bodies.items()},
    )
    namespace = load(source)
    consumers = [namespace[name](), *[namespace["Fold"]()] * combines]
    try:
        shrunk = compare(consumers, [record(rng) for _ in range(12)]).shrunk
    except BaseException as error:
        error.add_note(f"Seed {seed}:\n{source}")
        raise
    return sum(shrunk), len(shrunk)
