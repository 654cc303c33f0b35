"""State that has gone to disk acts as state in memory does."""

import pickle
import random

import apache_beam as beam
import pytest
from apache_beam.transforms import userstate
from apache_beam.utils.timestamp import Timestamp

from onyx_beam_runner.engine.keyed.user_state import KeyState
from onyx_runtime.data.pool import MemoryPool
from onyx_runtime.data.spill import Scratch

ANY = beam.coders.FastPrimitivesCoder()
BAG, SET = userstate.BagStateSpec("bag", ANY), userstate.SetStateSpec("set", ANY)
TIMED = userstate.OrderedListStateSpec("timed", ANY)
SMALL, LARGE = 16 << 10, 1 << 30


def new_state(memory, scratch, readers=()):
    state = KeyState(lambda: readers)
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
    assert play(new_state(SMALL, small), seed) == play(new_state(LARGE, large), seed)
    assert small.spilled_bytes > 500_000 and not large.spilled_bytes


def test_a_spilled_set_is_read_as_a_set(tmp_path):
    scratch, plain = Scratch(tmp_path), set(range(-2, 3000))  # -1 and -2 have the same hash.
    values = new_state(SMALL, scratch).get_state(SET, "k", None)
    for value in [*plain, 1.0, True]:
        values.add(value)
    found = values.read()
    assert scratch.spilled_bytes and isinstance(found, set) and found == plain and plain == found
    assert ({1, -5} & found, {1, -5} - found, found | {-5}) == ({1}, {-5}, plain | {-5})
    assert pickle.loads(pickle.dumps(found)) == plain and found.issuperset([7])
    found.discard(7)
    assert (7 in found, len(found), 7 in values.read()) == (False, len(plain) - 1, True)


@pytest.mark.parametrize(
    ("reader", "is_real"),
    [
        (lambda s: set.union(*s), True),
        ([set.union], True),
        (lambda s, op=set.union: op(s), True),
        (lambda s: set(s).union(s), False),
    ],
)
def test_a_spilled_set_is_loaded_for_code_that_takes_methods_from_set(tmp_path, reader, is_real):
    values = new_state(SMALL, Scratch(tmp_path), [reader]).get_state(SET, "k", None)
    for value in range(3000):
        values.add(value)
    assert (type(values.read()) is set) == is_real and values.read() == set(range(3000))


def test_the_state_of_keys_that_are_done_is_not_counted(tmp_path):
    state = new_state(1 << 20, scratch := Scratch(tmp_path))
    for key in range(100):
        for _ in range(100):
            state.get_state(BAG, key, None).add(bytes(1000))
        state.current.states.clear()
    assert not scratch.spilled_bytes


def test_values_that_the_coder_refuses_stay_in_memory(tmp_path):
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
