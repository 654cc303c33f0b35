"""Code that is easy to get wrong when all rows run at once. A case is the body of a function of a
line `x`, whose `words` are at hand. What lowers must be right; the rest must go to Python."""

import textwrap
from random import Random

import pytest

from onyx_beam_runner.engine.columns.values.base import Column
from onyx_beam_runner.engine.columns.values.containers import array_of
from tests.columns import dirty
from tests.columns.differential import (
    FLAT_MAP,
    MAP,
    array_for,
    check,
    defined,
    new_batch,
    on_columns,
)
from tests.columns.vocabulary import NAMES

LINES = dirty.among(Random(0), dirty.phrase, dirty.ODD_TEXTS[:16], size=60)

LOWERED = [
    "return len(x) or 'none', words and 2.5, not words",
    "return 100 // len(words) if words else None",
    "total = 0\nfor w in words:\n  if w == 'x': break\n  total += len(w)\nelse:\n"
    "  total = -total\nreturn total",
    "for w in words:\n  if len(w) < 2: continue\n  for c in w: yield w, c\nyield 'end'",
    "found = []\nfor n, w in enumerate(words):\n  found.append(w)\n  if n: found.append(n)\n"
    "return found",
    "try:\n  if not words: return 0\n  return words[0]\nfinally:\n  SEEN.inc(len(words))",
    "first, *rest = x.split(' ')\nreturn first, rest",
    "d = {'a': 1}\nalias = d\nif words: alias['b'] = words[0]\nreturn d, len(d)",
    "d = {'a': x, 'b': 2}\ne = d.copy()\ndel e['a']\nreturn d, e",
    "parts = (x + '-a-b').split('-')[-2:]\nparts[0] = x\nparts.append('z')\nreturn parts",
    "item = Item(x)\nitem.notes.append(len(x))\n"
    "return item, item.label, Frozen(x), Plain(x, len(words))",
    "return Row(a=x, b=len(x)), Row(a=x).as_dict(), Pair(x)._asdict(), Pair._make([x, 1])",
    "return sorted(words, key=len), operator.itemgetter(0, -1)(x + 'z'), "
    "operator.attrgetter('name')(Pair(x))",
    "return m[1] if (m := PATTERN.match(x)) else None",
    "found = json.loads(json.dumps({'k': x}))\nreturn found.get(Key.K), Key.K in found",
    "return Colour('ab' if words else 'cd').name",
    "return [m.span() for m in PATTERN.finditer(x)], PATTERN.search(x + 'z').groups()",
    "return next(csv.DictReader(io.StringIO(x + ',z'), ['a', 'b']))",
    "def twice(w):\n  yield w\n  yield w + x\nfor w in words: yield from twice(w)",
    "for w in words:\n  Metrics.counter('test', 'long' if len(w) > 2 else 'short').inc()\n"
    "  SIZES.update(len(w))",
    "return x in RATES.keys(), 'a' in {'a': x}.keys()",
]
TRAPS = [
    # Lists that hold lists, and copies that must not be changed in place of the original.
    "grid = [w.split('-') for w in words]\nif grid: grid[0].append('z')\nreturn grid",
    "grid = [w.split('-') for w in words]\nfirst, *_ = grid\nfirst.append('z')\nreturn grid",
    "grid = [w.split('-') for w in words]\nn = 0\nfor g in grid:\n  g.append('z')\n  n += 1\n"
    "return grid",
    "d = {'n': 0}\nsame = [d for _ in words]\nt = 0\nfor e in same:\n  d['n'] += 1\n"
    "  t += e['n']\nreturn t",
    "d = {'n': 0}\nfirst, *_ = [d for _ in words]\nd['n'] = 1\nreturn first",
    "d = {'n': 0}\nfirst = next(d for _ in words)\nd['n'] = 1\nreturn first",
    "d = {'n': 0}\nheld = {'ab': d}.get(x)\nd['n'] = 1\nreturn held",
    "add = words.append\nadd('y')\nalias = words\nadd('z')\nreturn alias",
    "row = Row(a=x)\nvars(row)['a'] = 1\nreturn row",
    # A list that changes while it is read.
    "text = ''\nfor w in words:\n  words[-1] = 'z'\n  text += w\nreturn text",
    "seen = []\nseen.extend(w for w in words + words if w not in seen)\nreturn seen",
    "seen = []\nseen += (len(seen) for _ in words)\nreturn seen",
    "seen = [1, 2]\nseen.extend(n + 1 for n in seen if n < 3)\nreturn seen",
    "words.extend(w[1:] for w in words if w)\nreturn words",
    "seen = []\nfor w in words:\n  if w not in seen: seen.append(w)\nreturn seen",
    "seen = []\nyield 0\nfor w in words:\n  seen.append(w)\n  yield seen",
    "d = {'n': 0}\nfor n in (1, 2):\n  d['n'] = n\n  yield d",
    "d = {'a': 1, 'b': 2}\nd.update((k, d['a'] + 1) for k in 'ab')\nreturn d",
    "d = {'a': x}\nkeys = iter(d)\nd['b'] = 1\nreturn list(keys)",
    "d = {'a': x}\nfor k in d: d[k + 'z'] = 1\nreturn d",
    "d = {'a': x}\nd['d'] = d\nreturn len(repr(d))",
    "for _ in range(20): words += words\nreturn len(words)",
    "copy = [w for w in words]\nfor _ in range(60):\n"
    "  for _ in range(9): copy = list(copy)\nreturn copy",
    "text = 'z'\nwhile True: text += text",
    # Iterators.
    "unread = (w for w in len(x))\nreturn x",
    "unread = map(str, len(x))\nreturn x",
    "unread = enumerate(None)\nreturn x",
    "unread = zip(words, 3)\nreturn x",
    "return next({'a': x}.keys())",
    "return words in {'a': x}.keys()",
    "return 'ab' in iter(x)",
    "return dict(iter({'ab': x}))",
    "for one in map(Counted, words): break",
    "return any(Counted(w) for w in words)",
    "rest = iter(words)\nnext(rest, None)\nreturn list(rest)",
    "w = ''\nfor w in (w + one for one in words): yield w",
    "later = [lambda: w for w in ('a', 'b')]\nreturn later[0]()",
    "for w in words: pass\nreturn w",
    "for w in words:\n  if w != 'ab': last = w\n  yield last",
    "a = 0\nfor a, x.b in [(w, w) for w in words]: pass\nreturn a",
    # Values of the wrong type.
    "return {**[x]}",
    "return {**words}",
    "return {'a': x}[1:2]",
    "return [x, x][::0]",
    "return [x, x]['a':]",
    "return isinstance(x, [str])",
    "return '%s %s' % (x,)",
    "SEEN.inc(n=2)",
    "SEEN.inc(1, 2)",
    "return Backwards(x, 1)[0], 1 if Backwards(x) else 0",
    "return Backwards._make([x, 1])[0]",
    "return (x if len(x) % 2 else None) + 'z'",
    # One NaN equals itself inside a container.
    "nan = len(x) * math.nan\n"
    "return nan in [nan], (nan,) == (nan,), [nan].count(nan), len({nan, nan})",
    "nan = len(x) * math.nan\nreturn nan in [nan]",
    "nan = len(x) * math.nan\nreturn (nan, 1) == (nan, 1)",
]


def steps_of(body):
    source = f"def function(x):\n  words = x.split()\n{textwrap.indent(body, '  ')}\n"
    function = defined(source, **NAMES)["function"]
    return [
        (FLAT_MAP if "yield" in body.split("def ")[0] or "yield from" in body else MAP, function)
    ]


@pytest.mark.parametrize("body", LOWERED)
def test_everyday_code_lowers(body):
    outcome = check(steps_of(body), LINES)
    assert outcome.share > 0.9, outcome.reasons


@pytest.mark.parametrize("body", TRAPS)
def test_what_cannot_be_done_for_all_rows_at_once_goes_to_python(body):
    check(steps_of(body), LINES)


@pytest.mark.parametrize(
    "expression",
    [
        "GROUPS['ab'][:]",
        "GROUPS.get(x, GROUPS['ab'])[:1]",
        "GROUPS.get(x + '?', [])",
        "json.loads('[1]')",
        "sorted(x)",
        "x.split()",
        "dict(RATES)",
        "RATES.copy()",
    ],
)
def test_each_row_gets_a_container_of_its_own(expression):
    lines = Random(0).choices(dirty.WORDS, k=600)
    batch, rows = new_batch(len(lines))
    source = Column(rows, array_for(lines).coded())
    rows, value = on_columns(batch, rows, source, steps_of(f"return {expression}"))
    results = array_of(value, rows).to_list()
    assert len(set(map(id, results))) == len(lines)


@pytest.mark.parametrize(
    "expression",
    [
        "v in (NAN, None)",
        "[v, 1.0].count(NAN)",
        "(v, 1) == (NAN, 1)",
        "{NAN: 'none'}.get(v)",
        "(v, 1) in {(NAN, 1)}",
        "len({v, NAN}) if x == 'NA' else 0",
        "[w] == [w], w in [w, None], {'a': w} == {'a': w}",
        "[w for _ in x].count(w)",
    ],
)
def test_a_nan_is_found_in_a_container_by_its_identity(expression):
    source = "def function(x):\n  v = NAN if x == 'NA' else float(x)\n  w = v * 2\n  return "
    function = defined(source + expression, NAN=float("nan"))["function"]
    assert check(function, ["1", "2.5"] * 150 + ["NA", "nan"] * 2).share > 0.9


def test_a_nan_stays_on_columns_and_keeps_its_identity_where_it_meets_no_other():
    source = "def function(x):\n  v = NAN if x == 'NA' else float(x)\n  return v, v in (1.0, None)"
    names, lines = defined(source, NAN=float("nan")), ["1", "NA", "nan"]
    batch, rows = new_batch(len(lines))
    value = batch.call(rows, names["function"], Column(rows, array_for(lines)))
    found = [number is names["NAN"] for number, _ in array_of(value, rows).to_list()]
    assert found == [False, True, False] and not batch.odd.any()


async def later(line):
    return line


def test_a_coroutine_is_not_run():
    assert check(later, LINES[:1] * 2).share == 0


DOCUMENT = '{"k": "é"}'
VALID_BYTES = [b"\xef\xbb\xbf" + DOCUMENT.encode(), b'{"k": 1}\n', b' {"k": 2}', b"", b'{\0"\0}\0']
INVALID_BYTES = [DOCUMENT.encode("utf-16"), DOCUMENT.encode("latin-1"), b'{"k": "\xed\xa0\x80"}']


@pytest.mark.parametrize("odd", [VALID_BYTES, INVALID_BYTES])
@pytest.mark.parametrize(
    "expression",
    [
        "json.loads(x)['k']",
        "json.loads(x.decode('UTF-8'))",
        "x.decode()",
        "x.decode(encoding='latin-1')",
        "x.decode('utf-8', 'replace')",
    ],
)
def test_bytes_are_decoded_as_by_python(expression, odd):
    messages = [DOCUMENT.encode()] * 100 + odd
    function = defined(f"def function(x): return {expression}", **NAMES)["function"]
    assert check(function, messages).share > 0.9


def test_json_lines_that_keep_their_endings_are_judged_one_by_one():
    odd = ['{"k": 1}\n{"k": 2}\n', "\n", "", '{"k": [{}\n', "{}]}\n", '{"k":\n3}\n\n']
    lines = [*['{"k": 0}\n'] * 60, *odd, *['{"k": 4}\n'] * 60]
    function = defined("def function(x): return json.loads(x).get('k')", **NAMES)["function"]
    assert check(function, lines).share > 0.9
