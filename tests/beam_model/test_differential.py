import pytest

from tests.beam_model.random_pipelines import check_seed


@pytest.mark.parametrize("seed", range(8))
def test_compiled_interpreted_and_beams_own_runner_agree(seed):
    check_seed(seed)
