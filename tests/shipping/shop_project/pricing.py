"""Takes names from `config` as it is imported, and adds to its registries."""

import config
from config import LIMIT, REPLACED, STORE, TABLE  # noqa: F401

config.NAMES.append("pricing")
DISCOUNT = 0


@config.register
def discounted(price):
    return price - DISCOUNT


def tax():
    from regions.north import rates

    return rates.TAX


class Plan:
    pass


PLANS = [type(name, (Plan,), {}) for name in ["Free"]]
