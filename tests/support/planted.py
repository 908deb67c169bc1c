"""Faults to plant on a worker, each as a change for `on_workers`."""

import os
import sys
import time
from itertools import count

import cloudpickle
import pandas as pd
from distributed import Worker

# Workers cannot import the tests.
cloudpickle.register_pickle_by_value(sys.modules[__name__])


def less_memory(patch):
    (manager,) = {worker.memory_manager for worker in Worker._instances}
    patch.setattr(manager, "memory_limit", manager.memory_limit * 2 // 3)


def slow_disk(patch):
    """It takes 40 MB a second."""

    def fsync(file, real=os.fsync):
        size_bytes = os.fstat(file).st_size
        time.sleep(max(size_bytes - synced.get(inode := os.fstat(file).st_ino, 0), 2**20) / 40e6)
        synced[inode] = size_bytes
        real(file)

    synced = {}
    patch.setattr(os, "fsync", fsync)


def one_flipped_bit(patch):
    """In the third merge that it does."""

    def merge(*given, real=pd.DataFrame.merge, **options):
        joined = real(*given, **options)
        if next(merges) == 2:
            joined.iloc[len(joined) // 2, -1] ^= 1 << 17
        return joined

    merges = count()
    patch.setattr(pd.DataFrame, "merge", merge)
