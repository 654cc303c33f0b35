"""State that has gone to disk acts as state in memory does."""

import random
from functools import partial
from types import SimpleNamespace

import apache_beam as beam
import msgspec
import pytest
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.engine.group_uses.set_states import needs_real_sets
from onyx_beam_runner.engine.keyed.set_state import _Snapshot
from onyx_beam_runner.engine.keyed.user_state import KeyState
from onyx_ir.dag import MAIN
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.spill import Scratch
from tests.support import run

ANY = beam.coders.FastPrimitivesCoder()
BAG, SET = userstate.BagStateSpec("bag", ANY), userstate.SetStateSpec("set", ANY)
TIMED = userstate.OrderedListStateSpec("timed", ANY)
NOWHERE = SimpleNamespace(consumers=[])
SMALL, LARGE = 16 << 10, 1 << 30


def new_state(memory, scratch, needs_real_sets=lambda: False):
    state = KeyState(needs_real_sets)
    state.memory.start(MemoryPool(memory), scratch)
    return state


def play(state, seed):
    """Uses each kind of state at random, in two windows. Returns all that it saw."""
    rng, seen, earlier = random.Random(seed), [], []
    for turn in range(3000):
        window = rng.randrange(8) == 0
        bag, values, timed = (state.get_state(spec, "k", window) for spec in (BAG, SET, TIMED))
        value, start = "x" * 100 + str(rng.randrange(1500)), Timestamp(rng.randrange(300))
        bag.add((turn, value))
        seen.append((value in (before := values.read()), len(before)))
        values.add(value)
        seen.append(value in before)
        timed.add((start, (turn, value)))
        if rng.randrange(50) == 0:
            timed.clear_range(start, start + rng.randrange(20))
            seen.append(list(timed.read_range(start - 9, start + 30)))
            seen.append(state.contents(window))
        if rng.randrange(500) == 0:
            earlier.append((bag.read(), values.read(), timed.read()))
        if rng.randrange(2500) == 0:
            rng.choice([bag, values, timed]).clear()
    earlier.append((bag.read(), values.read(), timed.read()))
    return seen, [(list(bag), sorted(values), list(timed)) for bag, values, timed in earlier]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 9))]
)
def test_what_is_read_does_not_depend_on_the_memory(seed, tmp_path):
    small, large = Scratch(tmp_path), Scratch(tmp_path)
    with_real_sets = new_state(LARGE, large, lambda: True)
    assert play(new_state(SMALL, small), seed) == play(with_real_sets, seed)
    assert small.spilled_bytes > 500_000 and not large.spilled_bytes


def test_a_spilled_set_is_read_as_a_set(tmp_path):
    scratch, plain = Scratch(tmp_path), set(range(-2, 3000))  # -1 and -2 have the same hash.
    values = new_state(SMALL, scratch).get_state(SET, "k", None)
    for value in [*plain, 1.0, True]:
        values.add(value)
    found = values.read()
    assert scratch.spilled_bytes and isinstance(found, set) and type(found) is not set
    assert (sorted(found), len(found)) == (sorted(plain), len(plain))
    assert -2 in found and -3 not in found and set() not in found


def test_a_large_set_in_memory_is_read_without_a_copy(tmp_path):
    values = new_state(LARGE, Scratch(tmp_path)).get_state(SET, "k", None)
    reads = []
    for value in range(1000):
        reads.append(values.read())
        values.add(value)
    assert type(reads[10]) is set and type(reads[900]) is _Snapshot
    assert all(list(found) == list(range(n)) and n not in found for n, found in enumerate(reads))


def drop(candidates, seen):
    candidates -= seen


def is_new(value, seen):
    return value not in seen


@pytest.mark.parametrize(
    ("use", "is_real"),
    [
        (lambda state: is_new(1, state.read()) and state.add(1), False),
        (lambda state: (len(state.read()), sorted(state.read()), state.clear()), False),
        (lambda state: [n + 1 for n in state.read()], False),
        (lambda state: {1, *state.read()}, False),
        (lambda state: set.union(state.read(), {1}), True),
        (lambda state: drop({1}, state.read()), True),
        (lambda state: state.read().discard(1), True),
        (lambda state: msgspec.json.encode({"ids": state.read()}), True),
    ],
)
def test_a_spilled_set_is_loaded_unless_the_code_only_looks_into_it(tmp_path, use, is_real):
    class InProcess(beam.DoFn):
        def process(self, _, state=beam.DoFn.StateParam(SET)):
            use(state)

    class OnTimer(beam.DoFn):
        @userstate.on_timer(userstate.TimerSpec("end", beam.TimeDomain.WATERMARK))
        def end(self, state=beam.DoFn.StateParam(SET), _=beam.DoFn.KeyParam):
            use(state)

    for dofn in (InProcess(), OnTimer()):
        state = new_state(SMALL, Scratch(tmp_path), partial(needs_real_sets, dofn, {MAIN: NOWHERE}))
        values = state.get_state(SET, "k", None)
        for value in range(3000):
            values.add(value)
        assert (type(values.read()) is set) == is_real and set(values.read()) == set(range(3000))


class Collect(beam.DoFn):
    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(self, pair, seen=beam.DoFn.StateParam(SET), end=beam.DoFn.TimerParam(END)):
        seen.add(pair[1].zfill(10_000))
        end.set(0)

    @userstate.on_timer(END)
    def end(self, seen=beam.DoFn.StateParam(SET)):
        yield seen.read()


def count_new(seen):
    drop(candidates := {"7".zfill(10_000), "new"}, seen)
    return len(candidates)


def test_later_steps_decide_whether_a_spilled_set_is_loaded():
    def build(p):
        pairs = p | beam.Create([("k", str(n)) for n in range(200)])
        searched = (
            pairs
            | "Searched" >> beam.ParDo(Collect())
            | beam.Map(lambda s: ("new" in s, isinstance(s, _Snapshot)))
        )
        subtracted = pairs | "Subtracted" >> beam.ParDo(Collect()) | beam.Map(count_new)
        return (searched, subtracted) | beam.Flatten()

    assert set(run(build, "--onyx_memory=1M").elements) == {(False, True), 1}


def test_the_state_of_keys_that_are_done_is_not_counted(tmp_path):
    state = new_state(1 << 20, scratch := Scratch(tmp_path))
    for key in range(100):
        for _ in range(100):
            state.get_state(BAG, key, None).add(bytes(1000))
        state.current.states.clear()
    assert not scratch.spilled_bytes


def test_values_that_the_coder_refuses_are_kept(tmp_path):
    spec = userstate.BagStateSpec("bag", beam.coders.VarIntCoder())
    bag = new_state(SMALL, Scratch(tmp_path)).get_state(spec, "k", None)
    values = [*range(2000), "no number", *range(2000)]
    for value in values:
        bag.add(value)
    assert list(bag.read()) == values


def test_nothing_spills_where_the_policy_forbids_the_disk(tmp_path):
    scratch = Scratch(tmp_path / "unused", memory_only=True)
    play(new_state(SMALL, scratch), 0)
    assert not scratch.folder.exists()
