import time

import numpy as np
import pytest

from joinbench_accelerator.kernels.cpu import pool as _pool

MIB = 2**20


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(_pool, "_TRIM_EVERY_S", 0.005)
    monkeypatch.setattr(_pool, "allowance", lambda: (2**40, 1))
    return _pool.Pool()


def settles_at(pool, size_bytes):
    deadline = time.monotonic() + 10
    while pool.idle_bytes() != size_bytes and time.monotonic() < deadline:
        time.sleep(0.005)
    return pool.idle_bytes() == size_bytes


def test_a_buffer_is_lent_again_only_when_its_last_view_is_gone(pool):
    view = pool.lend(MIB).view(np.int64)[:10]
    address, other = view.ctypes.data, pool.lend(MIB)
    assert other.ctypes.data != address
    del view
    assert pool.lend(MIB - 1).ctypes.data == address


def test_idle_memory_is_bounded(pool, monkeypatch):
    monkeypatch.setattr(_pool, "_IDLE_SHARE", 3 * MIB / 2**40)
    buffers = [pool.lend(MIB) for _ in range(8)]
    pool.park([np.empty(MIB, np.uint8)])
    del buffers
    assert settles_at(pool, 3 * MIB)


@pytest.mark.parametrize("setting", ["_IDLE_S", "_PRESSURE_SHARE"])
def test_all_is_given_back_in_time_or_when_memory_is_short(pool, monkeypatch, setting):
    pool.lend(MIB)
    pool.park([np.empty(MIB, np.uint8)])
    assert pool.idle_bytes() == 2 * MIB
    monkeypatch.setattr(_pool, setting, 0)
    assert settles_at(pool, 0)
