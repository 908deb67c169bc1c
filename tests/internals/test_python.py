"""Stacks can be read while garbage is collected, and threads come and go."""

import subprocess
import sys

import pytest

from joinbench.measure.meter import Meter

SCRIPT = """
import faulthandler, gc, sys, threading, time
from joinbench.internals import python

class Garbage:
    def __init__(self):
        self.cycle = self
    def __del__(self):
        time.sleep(0.0002)

def descend(depth):
    return list(map(descend, [depth - 1])) if depth else time.sleep(0.0001)

def come_and_go():
    while True:
        (thread := threading.Thread(target=descend, args=(30,))).start()
        thread.join()

faulthandler.dump_traceback_later(60, exit=True)
python.guard_profilers()
for _ in range(3):
    threading.Thread(target=come_and_go, daemon=True).start()
gc.set_threshold(3)
for _ in range(400):
    Garbage()
    for frame in sys._current_frames().values():
        Garbage()
        while frame:
            frame = frame.f_back
print(gc.isenabled(), flush=True)
gc.disable()
"""


def test_a_profiler_neither_hangs_nor_crashes_its_process():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 needs the guard")
def test_a_worker_is_guarded_for_a_run_and_then_left_as_it_was():
    meter = Meter()
    meter.setup(None)
    guarded = sys._current_frames
    meter.teardown(None)
    assert (guarded.__name__, sys._current_frames.__name__) == ("current_frames", "_current_frames")
