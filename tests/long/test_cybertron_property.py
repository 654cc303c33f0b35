"""The property test over many more seeds. CYBERTRON_SEEDS=first:last picks others."""

import os

from tests.cybertron.random_programs import check_seed


def test_many_random_consumers_cannot_tell_the_difference():
    first, last = map(int, os.environ.get("CYBERTRON_SEEDS", "400:10000").split(":"))
    shrunk, total = map(sum, zip(*map(check_seed, range(first, last)), strict=True))
    assert shrunk > total / 2, "too few records were shrunk for the comparison to mean much"
