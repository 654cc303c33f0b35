"""A loop counts as endless only if nothing but other code can end it."""

import runpy
import sys
import threading

import pytest

from onyx_runtime.executor.ending.loops import is_in_service_loop, repeats_until_told
from tests.support import write_script

HEAD = """
import queue, threading
running, items, state = True, [1], {"on": True}
stop, work = threading.Event(), queue.Queue()
work.put(1)

class Job:
    done = False
    pending = property(lambda self: True)
    def refresh(self): self.done = True
    def flush(self): pass
job = Job()

def finish():
    global running
    running = False

def step():
    if not items: finish()
"""
SERVING = [
    "while running: look()",
    "while True: look()",
    "while state['on']: look()",
    "while not job.done: look(); job.flush()",
    "while not stop.wait(0): look()",
    "while running or not work.empty(): look()",
    "while True:\n  item = work.get()\n  if item is None: break\n  look()",
    "while True:\n  if stop.is_set(): return\n  for _ in items: break\n  look()",
]
FINITE = [
    "while items: look()",
    "while job.pending: look()",
    "while not work.empty(): look()",
    "while running: look(); step()",
    "while not job.done: look(); job.refresh()",
    "while not stop.is_set(): look(); stop.set()",
    "n = 0\n while n < 9: look()",
    "on = True\n while on: look(); on = job.refresh()",
    "while True:\n  look()\n  if job.refresh(): break",
    "while True:\n  item = state.get('on')\n  if item is None: break\n  look()",
    "while True:\n  try: look()\n  except queue.Empty: return",
    "try:\n  while True: look()\n except IndexError: pass",
    "while running:\n  for _ in items: look()",
]


class LookedError(Exception):
    pass


@pytest.mark.parametrize("loop", SERVING + FINITE)
def test_which_loops_serve(tmp_path, loop):
    def look():
        raise LookedError(is_in_service_loop(sys._getframe(1)))

    path = write_script(tmp_path, f"{HEAD}\ndef run():\n {loop}\nrun()")
    with pytest.raises(LookedError, match=str(loop in SERVING)):
        runpy.run_path(str(path), {"look": look})


@pytest.mark.parametrize(
    ("body", "repeats"),
    [
        ("if running: threading.Timer(1, tick).start()", True),
        ("if items: threading.Timer(1, tick).start()", False),
        ("try: job.refresh()\n except OSError: threading.Timer(1, tick).start()", False),
        ("job.refresh()", False),
    ],
)
def test_which_timers_repeat(tmp_path, body, repeats):
    path = write_script(tmp_path, f"{HEAD}\ndef tick():\n {body}\nfound = check(tick)")
    assert runpy.run_path(str(path), {"check": repeats_until_told})["found"] is repeats


class RepeatedTimer:
    is_running = True

    def run(self):
        self.is_running = False
        self.start()

    def start(self):
        if not self.is_running:
            threading.Timer(1, self.run).start()
            self.is_running = True


def test_a_timer_that_restarts_through_a_method_repeats():
    assert repeats_until_told(RepeatedTimer().run)
