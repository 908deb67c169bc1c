"""Break `dask-tasks` on purpose. Workers load this as a Dask preload.

It does what the file `plan` in the folder SABOTAGE says, such as ``drop 2``: drop a row in the
engine's second join. The rehearsal is the first; ``2+`` means that one and all after it.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]


def environment(folder, plan=""):
    (folder / "plan").write_text(plan)
    return {
        "SABOTAGE": str(folder),
        "PYTHONPATH": str(ROOT),
        "DASK_DISTRIBUTED__WORKER__PRELOAD": "['tests.support.sabotage']",
    }


def dask_setup(worker):
    from joinbench.engines import stock
    from joinbench.workloads.join.merge import Merge

    stock.TaskShuffle.build = lambda self: _broken(stock.Stock.build(self))
    if _plan()[:1] == ["kill-generate"]:
        Merge.order = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    order = Merge.order

    def order_but_once(*arguments):
        with suppress(FileNotFoundError):
            (_folder() / "fail-generate").unlink()
            raise RuntimeError("a passing fault")
        return order(*arguments)

    Merge.order = order_but_once


def _folder():
    return Path(os.environ["SABOTAGE"])


def _plan():
    return (_folder() / "plan").read_text().split()


def _broken(joined):
    with (_folder() / "joins").open("a") as joins:
        joins.write("x")
        number = joins.tell()
    harm, when = _plan() or ("", "0")
    if number != int(when.rstrip("+")) and not (when.endswith("+") and number > int(when[:-1])):
        return joined
    if harm == "lose-column":
        return joined.drop(columns="payload_y")
    if harm == "raise":
        raise RuntimeError("a passing fault")
    return joined.map_partitions(_harm, harm, number, meta=joined._meta)


def _harm(rows, harm, number, partition_info=None):
    import pandas as pd
    from distributed import get_worker
    from distributed.core import Status

    worker = get_worker()
    if harm in ("kill-host", "kill-other"):
        if bool(worker.state.long_running) == (harm == "kill-host"):
            # Once for each join: its last tasks may meet the stage again, on another worker.
            with suppress(FileExistsError):
                (_folder() / f"killed-{number}").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(2)
    if partition_info["number"]:
        return rows
    if harm == "hang":
        (_folder() / "hanging").touch()
        while (_folder() / "hanging").exists():
            time.sleep(0.05)
    if harm == "pause":
        # The worker's own memory monitor finds nothing wrong, and lets it go on.
        worker.loop.add_callback(setattr, worker, "status", Status.paused)
        time.sleep(0.3)
    if harm == "stall":
        worker.memory_manager.memory_pause_fraction = 1e-9
        time.sleep(0.3)
    if harm == "fail":
        raise OSError("a task's\0 fault at https://me:hunter2@disk")
    if harm == "cast":
        return rows.astype({"payload_y": "float64"}).astype(rows.dtypes)
    if harm == "drop":
        return rows.iloc[1:]
    if harm == "double":
        return pd.concat([rows, rows.iloc[:1]])
    if harm == "swap":
        rows = rows.copy()
        rows.iloc[[0, 1], -1] = rows.iloc[[1, 0], -1].to_numpy()
    return rows
