"""The user cases under every transfer policy, and many more random pipelines."""

import pytest

from tests.beam_model.random_pipelines import check_seed
from tests.beam_model.test_user_cases import *  # noqa: F403 - Collected here with other flags.
from tests.support import ONYX

POLICIES = ["pull,disk", "pull,memory", "push,memory", "push,disk"]


@pytest.fixture(params=POLICIES)
def beam_args(request):
    return [ONYX, "--onyx_executors=2", f"--onyx_policy={request.param}"]


@pytest.mark.parametrize("seed", range(100, 160))
def test_random_pipelines_agree(seed):
    variants = [[], *([f"--onyx_policy={policy}"] for policy in POLICIES), ["--onyx_cybertron=on"]]
    check_seed(seed, *variants[seed % len(variants)])
