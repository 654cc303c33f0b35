import pytest

from tests.scheduler.world import simulate

_PLANS_EACH = 1000


@pytest.mark.parametrize("batch", range(1, 6))
def test_random_plans_end_with_each_record_once_under_every_fault(batch):
    seeds = range(batch * _PLANS_EACH, (batch + 1) * _PLANS_EACH)
    assert simulate(seeds)["Finish"] == _PLANS_EACH
