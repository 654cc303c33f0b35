"""A bundle's finalizers run before its worker is given another task."""

from queue import SimpleQueue

from onyx_runtime.data.spill import Scratch
from onyx_runtime.executor.inputs import Inputs
from onyx_runtime.executor.slot import Slot, SlotServices
from onyx_runtime.executor.supervisor import Supervisor
from onyx_runtime.executor.task_run import RunServices
from onyx_runtime.protocol.commands import Commit, Work
from onyx_runtime.protocol.ids import Attempt
from onyx_runtime.protocol.messages import RunTask, Stop, TaskReport
from onyx_runtime.protocol.worker_messages import Computed, Done


class FinalizingWorker:
    def __init__(self):
        self.orders = []

    def is_alive(self):
        return True

    def obey(self, order):
        self.orders.append(type(order))
        yield Done(Computed({}, {}, {}), TaskReport(awaits_commit=True))


def test_a_slot_that_awaits_a_commit_is_passed_over(tmp_path):
    workers, ended = [FinalizingWorker(), FinalizingWorker()], SimpleQueue()
    services = SlotServices(
        iter(workers).__next__,
        RunServices(None, None, 1, Scratch(tmp_path), ended.put, None, frozenset()),
        lambda event, _: ended.put(event),
    )
    supervisor = Supervisor.__new__(Supervisor)
    supervisor._slots, supervisor._post = [Slot(services), Slot(services)], ended.put
    supervisor._inputs = Inputs(None)
    attempts = [Attempt(0, 0), Attempt(0, 1)]
    for attempt in attempts:  # The second was sent before the master heard that the first ended.
        supervisor._obey(RunTask(attempt, Work(), [], {}))
        ended.get(timeout=30)
    for attempt in attempts:
        supervisor._obey(Commit(attempt, 0))
    supervisor._obey(Stop())
    assert [worker.orders for worker in workers] == [[RunTask, Commit, Stop]] * 2
