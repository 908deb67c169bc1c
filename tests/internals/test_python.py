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

def come_and_go():
    while True:
        (thread := threading.Thread(target=time.sleep, args=(0.0005,))).start()
        thread.join()

faulthandler.dump_traceback_later(60, exit=True)
python.guard_profilers()
for _ in range(3):
    threading.Thread(target=come_and_go, daemon=True).start()
gc.set_threshold(3)
for _ in range(1000):
    Garbage()
    assert threading.get_ident() in sys._current_frames()
print(gc.isenabled(), flush=True)
gc.disable()
"""


def test_a_profiler_does_not_hang_its_process():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="only Python 3.11 needs the guard")
def test_a_worker_is_guarded_for_a_run_and_then_left_as_it_was():
    meter = Meter()
    meter.setup(None)
    guarded = sys._current_frames
    meter.teardown(None)
    assert (guarded.__name__, sys._current_frames.__name__) == ("current_frames", "_current_frames")
