"""Nights on Prefect's process pool, which takes one run at a time."""

from contextlib import suppress

import psutil
import pytest

from tests.support.command import assert_no_process_left, processes_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_nights_are_cancelled_killed_whole_and_completed(tmp_path, home):
    from prefect.workers.process import ProcessWorker

    from tests.support.pools import work_pool

    with work_pool("process", tmp_path, f"sqlite:///{tmp_path}/runs.db") as pool:
        pool.deploy(ProcessWorker.get_default_base_job_template(), limit=1)
        with pool.worker() as worker:
            pool.wait_for_samples(cancelled := pool.start_night(repeats=1000))
            pool.cancel(cancelled)
            assert pool.ended(cancelled).is_cancelled()
            pool.until(lambda: pool.record(cancelled).finished_at, "the run to be stored")
            run = pool.record(cancelled)
            assert (run.status, run.torn_down) == ("cancelled", True)
            assert run.error == "Stopped by a cancel in Prefect."
            assert not [p for p in processes_of(home) if "clusters" in str(p.cmdline())]

            pool.wait_for_samples(killed := pool.start_night(repeats=1000))
            # As when the machine fails: stopped first, so that none sees another end.
            everyone = [psutil.Process(worker.pid), *psutil.Process(worker.pid).children(True)]
            for end in (psutil.Process.suspend, psutil.Process.kill):
                for process in everyone:
                    with suppress(psutil.NoSuchProcess):
                        end(process)

        with pool.worker():
            completed = pool.start_night()
            assert pool.ended(completed).is_completed()
            assert "Nothing was heard" in pool.ended(killed).message
        pool.assert_alerted_once(killed)
        assert len(pool.alerts) == 2
        assert (pool.record(killed).status, pool.record(completed).status) == (
            "crashed",
            "completed",
        )
    assert_no_process_left(home)
