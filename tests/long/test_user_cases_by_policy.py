import pytest

from tests.beam_model.test_user_cases import *  # noqa: F403 - Collected here with other flags.
from tests.support import ONYX


@pytest.fixture(params=["pull,disk", "pull,memory", "push,memory", "push,disk"])
def beam_args(request):
    return [ONYX, "--onyx_executors=2", f"--onyx_policy={request.param}"]
