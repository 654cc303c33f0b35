"""A long run of batches frees what outlives a batch, too."""

import gc
import weakref

from onyx_beam_runner.engine.columns.runs.garbage import collecting


class Cycle:
    def __init__(self):
        self.own = self


def test_a_cycle_that_outlived_one_batch_is_freed_by_later_ones():
    gc.collect()
    with collecting():
        held = Cycle()
    seen = weakref.ref(held)
    del held
    for _ in range(300):
        with collecting():
            pass
    assert seen() is None
