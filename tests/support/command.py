"""Run joinbench as its users do, and see what it leaves behind."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from uuid import UUID

import psutil

from tests.support.servers import wait_for

SMALL = ("--rows", "2e4", "--repeats", "1", "--engine", "dask-tasks")


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def start(*arguments, **options):
    """In a process group of its own, as a shell would start it."""
    return subprocess.Popen(
        [sys.executable, "-m", "joinbench", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def finish(process, timeout_s=240):
    try:
        out, err = process.communicate(timeout=timeout_s)
    finally:
        process.kill()
    assert "Traceback" not in out + err, err
    return Finished(process.returncode, out, err)


def joinbench(*arguments, **options):
    return finish(start(*arguments, **options))


def processes_of(home):
    """Every process that inherited this home, however it has been orphaned since."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.pid != os.getpid() and process.environ().get("JOINBENCH_HOME") == str(home):
                found.append(process)
    return found


def assert_no_process_left(home):
    wait_for(lambda: not processes_of(home), "the run's processes to end", timeout_s=30)


def logs_of(client, state):
    from prefect.client.schemas.filters import LogFilter

    from joinbench.orchestration import run_states

    run_states.send_queued()
    of_run = LogFilter(flow_run_id={"any_": [state.state_details.flow_run_id]})
    return "\n".join(log.message for log in client.read_logs(log_filter=of_run))


def prefect_states(client, flow_run_id):
    """The flow run's state, and each task run's name and state in the order that they began."""
    from prefect.client.schemas.filters import FlowRunFilter

    of_flow = FlowRunFilter(id={"any_": [flow_run_id]})
    tasks = sorted(client.read_task_runs(flow_run_filter=of_flow), key=lambda task: task.created)
    flow_state = client.read_flow_run(UUID(flow_run_id)).state.type.value
    return flow_state, [(task.name, task.state.type.value) for task in tasks]
