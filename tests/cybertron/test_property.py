"""Random consumers give the same outputs and errors on encoded records as on the real ones."""

import pytest

from tests.cybertron import random_chains, random_programs


@pytest.mark.parametrize(("generator", "seeds"), [(random_programs, 200), (random_chains, 500)])
def test_random_consumers_cannot_tell_the_difference(generator, seeds):
    shrunk, total = map(sum, zip(*map(generator.check_seed, range(seeds)), strict=True))
    assert shrunk > total / 2, "too few records were shrunk for the comparison to mean much"
