import pytest

from tests.support import ONYX


@pytest.fixture
def beam_args():
    return [ONYX, "--onyx_executors=2"]
