"""Fixtures for every test, so that neither earlier tests nor a busy machine change its jobs."""

import random

import numpy as np
import pytest

from onyx_runtime.master import fleet


@pytest.fixture(autouse=True)
def seeds_put_back():
    """A job whose script has seeded a generator runs differently, and Hypothesis seeds NumPy's."""
    python, numpy = random.getstate(), np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.MT19937())
    yield
    random.setstate(python)
    np.random.set_bit_generator(numpy)


@pytest.fixture(autouse=True)
def executors_start_together(request, monkeypatch):
    """A job starts without an executor that is a second late. On Ray, some never come."""
    if not request.node.get_closest_marker("ray"):
        monkeypatch.setattr(fleet, "_GATHERING_SECONDS", 30)
