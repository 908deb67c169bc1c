import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from joinbench_accelerator.kernels.cpu import pool as _pool
from joinbench_accelerator.kernels.cpu.arena import BORROWED, arena, borrow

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
    del buffers
    assert settles_at(pool, 3 * MIB)


@pytest.mark.parametrize("setting", ["_IDLE_S", "_FULL_SHARE"])
def test_all_is_given_back_in_time_or_when_memory_is_short(pool, monkeypatch, setting):
    pool.lend(MIB)
    pool.lend(MIB, arena())
    assert pool.idle_bytes() == 2 * MIB
    monkeypatch.setattr(_pool, setting, 0)
    assert settles_at(pool, 0)


def test_a_shared_buffer_is_not_lent_again_while_it_is_borrowed(pool):
    (lent := pool.lend(MIB, arena()))[:] = 7
    address, spans = lent.ctypes.data, arena().spans_of([lent[5000:9000]])
    (borrowed,) = borrow(arena().origin, spans)
    del lent
    (other := pool.lend(MIB, arena()))[:] = 8
    assert (borrowed.tolist(), borrowed.flags.writeable) == ([7] * 4000, False)
    assert BORROWED.size_bytes == 4000
    del borrowed
    assert (pool.lend(MIB, arena()).ctypes.data, BORROWED.size_bytes) == (address, 0)
    with pytest.raises(OSError, match="used again"):
        borrow(arena().origin, spans)
    with pytest.raises(OSError, match="not the memory that was offered"):
        borrow(replace(arena().origin, name="another"), arena().spans_of([other]))


def test_shared_memory_is_its_owners_alone_and_goes_back_to_the_system(pool, monkeypatch):
    file, lent = Path(arena().origin.path), pool.lend(64 * MIB, arena())
    held_blocks = file.stat().st_blocks
    assert file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setattr(_pool, "_IDLE_S", 0)
    del lent
    assert settles_at(pool, 0)
    assert 512 * (held_blocks - file.stat().st_blocks) >= 64 * MIB


def test_a_buffer_is_private_when_shared_memory_cannot_be_had(pool, monkeypatch):
    def full(*_):
        raise OSError

    shared = arena()
    monkeypatch.setattr(os, "posix_fallocate", full)
    assert shared.spans_of([pool.lend(MIB, shared)]) == [None]


def test_a_loop_in_a_full_worker_fills_the_same_buffer_and_the_rest_goes_back_at_once(
    pool, monkeypatch
):
    monkeypatch.setattr(_pool, "_TRIM_EVERY_S", 1000)
    monkeypatch.setattr(_pool, "_FULL_SHARE", 0)
    monkeypatch.setattr(_pool, "_WORKING_SHARE", 2 * MIB / 2**40)
    pool.lend(MIB)[:] = 7
    assert pool.idle_bytes() == MIB
    assert (pool.lend(MIB) == 7).all()
    buffers = [pool.lend(MIB) for _ in range(8)]
    del buffers
    assert pool.idle_bytes() == 2 * MIB
