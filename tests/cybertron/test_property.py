"""Random consumers give the same outputs and errors on encoded records as on the real ones."""

from tests.cybertron.random_programs import check_seed


def test_random_consumers_cannot_tell_the_difference():
    shrunk, total = map(sum, zip(*map(check_seed, range(400)), strict=True))
    assert shrunk > total / 2, "too few records were shrunk for the comparison to mean much"
