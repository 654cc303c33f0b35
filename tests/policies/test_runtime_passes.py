"""The two default run-time passes, on real jobs."""

import pytest

from benchmarks import skew
from onyx_beam_runner.extend import properties as p
from tests.policies.jobs import grouped_noise, noise_checksums
from tests.support import run
from tests.support.job_records import attempts_of
from tests.support.policies import policy, setting

pytestmark = pytest.mark.usefixtures("whole_tasks")


@pytest.mark.long
def test_zipf_keys_are_balanced():
    shape = skew.Shape(keys=2000, exponent=0.8, records=30_000, tasks=16)
    assert shape.hottest_share <= 1
    assert skew.imbalance(shape, skew.HASHING) >= 1.5
    assert skew.imbalance(shape, "") <= 1.2


@pytest.mark.parametrize(
    ("memory", "keys", "tasks"), [("1G", 40, [4]), ("1M", 40, range(14, 18)), ("1G", 1, [1])]
)
def test_the_task_count_follows_the_size_and_fills_the_slots_it_can(memory, keys, tasks):
    done = run(lambda pipeline: grouped_noise(pipeline, keys=keys), f"--onyx_memory={memory}")
    assert len(attempts_of(done, "Group")) in tasks
    assert sorted(done.elements) == noise_checksums(keys=keys)


def test_a_locked_task_count_stays():
    done = run(grouped_noise, "--onyx_memory=1M", policy(setting(p.PARALLELISM, 2, "Group")))
    assert len(attempts_of(done, "Group")) == 2
