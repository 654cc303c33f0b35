"""The property test over many more seeds. CYBERTRON_SEEDS=first:last picks others."""

import os

import pytest

from tests.cybertron import random_chains, random_programs


@pytest.mark.parametrize("generator", [random_programs, random_chains])
def test_many_random_consumers_cannot_tell_the_difference(generator):
    first, last = map(int, os.environ.get("CYBERTRON_SEEDS", "1000:6000").split(":"))
    shrunk, total = map(sum, zip(*map(generator.check_seed, range(first, last)), strict=True))
    assert shrunk > total / 2, "too few records were shrunk for the comparison to mean much"
