"""Going on when one of the script's objects raises as it is looked at."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_LOGGER = logging.getLogger(__name__)


@contextmanager
def tolerating(what: str) -> Iterator[None]:
    """Turns an error into a warning, since the job may well not need the value concerned."""
    try:
        yield
    except Exception as error:
        _LOGGER.warning("Workers may not have %s as the script left it: %r", what, error)
