"""Random numbers in steps: no stream is repeated, and seeds are honoured."""

import importlib
import random
import sys

import apache_beam as beam
import numpy as np
import pytest
from numpy.random import rand

from tests.support import run

COUNT = 60
IN_MODULE = """
import random
import numpy as np

UNSEEDED, SEEDED, PYTHONS = np.random.default_rng(), np.random.default_rng(1), random.Random(1)
"""


@pytest.fixture
def noise(tmp_path, monkeypatch):
    (tmp_path / "noise.py").write_text(IN_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("noise")
    del sys.modules["noise"]


class Draw(beam.DoFn):
    """Yields one number from each generator, after those that `setup` got from `prepare`."""

    def __init__(self, draws, prepare=lambda: None):
        self.draws, self.prepare = draws, prepare

    def setup(self):
        self.prepared = self.prepare()

    def process(self, _):
        yield self.prepared, [draw() for draw in self.draws]


def in_many_tasks(dofn):
    return run(lambda p: p | beam.Create(range(COUNT)) | beam.ParDo(dofn)).elements


def in_one_task(dofn):
    return run(lambda p: p | beam.Impulse() | beam.ParDo(dofn)).elements


def distinct(results):
    return [len(set(column)) for column in zip(*(draws for _, draws in results), strict=True)]


def test_no_generator_repeats_its_numbers_in_another_task(noise):
    random.seed(1)
    np.random.seed(1)
    copied = [random.Random(), random.Random(1), np.random.default_rng(), np.random.RandomState(1)]
    draws = [generator.random for generator in copied] + [random.random, rand]
    draws += [lambda: random.random(), lambda: np.random.rand()]
    draws += [
        lambda name=name: getattr(noise, name).random() for name in vars(noise) if name.isupper()
    ]

    assert distinct(in_many_tasks(Draw(draws))) == [COUNT] * 11


def test_setup_draws_the_same_everywhere_and_process_does_not():
    python, numpy = random.Random(1), np.random.RandomState(1)
    dofn = Draw([python.random, numpy.rand], lambda: (python.random(), numpy.rand(5000)[0]))

    results = in_many_tasks(dofn)

    assert {prepared for prepared, _ in results} == {(0.13436424411240122, 0.417022004702574)}
    assert distinct(results) == [COUNT] * 2


def test_a_seed_given_in_setup_is_honoured():
    python, numpy = random.Random(), np.random.RandomState()
    random.seed(1)
    draws = [python.random, numpy.rand, lambda: np.random.rand()]
    dofn = Draw(draws, lambda: (python.seed(5), numpy.seed(5), np.random.seed(5)))

    firsts = [random.Random(5).random(), *[np.random.RandomState(5).rand()] * 2]
    assert firsts in [draws for _, draws in in_many_tasks(dofn)]


def test_a_single_task_goes_on_with_the_scripts_streams(noise):
    random.seed(3)
    np.random.seed(3)
    draws = [random.Random(2).random, np.random.default_rng(2).random]
    draws += [lambda: random.random(), lambda: np.random.rand(), lambda: noise.SEEDED.random()]

    [(_, drawn)] = in_one_task(Draw(draws))

    assert drawn == [draw() for draw in draws]


def test_a_second_job_does_not_repeat_the_numbers_of_the_first(noise):
    dofn = Draw([lambda: np.random.rand(), lambda: noise.UNSEEDED.random()])

    assert distinct(in_one_task(dofn) + in_one_task(dofn)) == [2, 2]
