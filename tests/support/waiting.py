"""Waiting for another thread or process."""

import time


def wait_for(condition, seconds=60):
    """Polls `condition` and returns its first true value. Fails the test after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return found
