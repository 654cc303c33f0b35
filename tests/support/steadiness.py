"""Fixtures for every test, so that chance, earlier tests and a busy machine do not change it."""

import random
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from onyx_runtime.master import fleet


@pytest.fixture(scope="session", autouse=True)
def sampling_without_chance():
    """Has FnApiRunner measure only the first ten elements of each step's output.

    It picks later ones at random, and fails if it picks one that Beam's coder rejects.
    """
    never = SimpleNamespace(randint=max)
    with mock.patch("apache_beam.runners.worker.opcounters.random", never):
        yield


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
