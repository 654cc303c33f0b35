"""Random consumers give the same outputs and errors on encoded records as on the real ones.

CYBERTRON_SEEDS=first:last picks the seeds of the long cases.
"""

import os

import pytest

from tests.cybertron import (
    random_chains,
    random_classes,
    random_cuts,
    random_documents,
    random_programs,
    random_shuffles,
)

MANY_SEEDS = range(*map(int, os.environ.get("CYBERTRON_SEEDS", "1000:3000").split(":")))


@pytest.mark.parametrize(
    ("generator", "seeds"),
    [
        pytest.param(random_programs, range(90), id="programs"),
        pytest.param(random_classes, range(30), id="classes"),
        pytest.param(random_chains, range(250), id="chains"),
        pytest.param(random_cuts, range(100), id="cuts"),
        pytest.param(random_shuffles, range(40), id="shuffles"),
        pytest.param(random_cuts, MANY_SEEDS[::2], id="many-cuts", marks=pytest.mark.long),
        pytest.param(random_shuffles, MANY_SEEDS[::10], id="many-shuffles", marks=pytest.mark.long),
        pytest.param(random_documents, range(15), id="documents"),
        pytest.param(
            random_documents, MANY_SEEDS[::10], id="many-documents", marks=pytest.mark.long
        ),
        pytest.param(random_classes, MANY_SEEDS[::10], id="many-classes", marks=pytest.mark.long),
        pytest.param(random_programs, MANY_SEEDS, id="many-programs", marks=pytest.mark.long),
        pytest.param(random_chains, MANY_SEEDS, id="many-chains", marks=pytest.mark.long),
    ],
)
@pytest.mark.timeout(600)
def test_random_consumers_cannot_tell_the_difference(generator, seeds):
    shrunk, total = map(sum, zip(*map(generator.check_seed, seeds), strict=True))
    least = 1 / 5 if generator in (random_cuts, random_shuffles) else 1 / 2
    assert shrunk > total * least, "too few records were shrunk for the comparison to mean much"
