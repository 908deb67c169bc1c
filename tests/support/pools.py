"""deployments/prefect.yaml on a work pool with a real worker, and a webhook for its alerts."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml
from prefect import get_client
from prefect.blocks.webhook import Webhook
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.settings import temporary_settings
from prefect.states import Cancelling

from joinbench.store.database import Database
from tests.support import servers, serving

PROJECT = Path(__file__).parents[2] / "deployments/prefect.yaml"
PREFECT = [sys.executable, "-m", "prefect", "--no-prompt"]
SILENCE_S = 60
"""Twice the shortest heartbeat that Prefect allows."""
HEARTBEAT = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": "30"}


class Pool:
    def __init__(self, client, kind, folder, env, alerts):
        self.client, self.kind, self.folder, self.env = client, kind, folder, env
        self.alerts, self.name = alerts, f"joinbench-{kind}"
        self.database = Database(env["JOINBENCH_DB"])

    def deploy(self, template, limit, image=""):
        pool = WorkPoolCreate(
            name=self.name, type=self.kind, base_job_template=template, concurrency_limit=limit
        )
        self.client.create_work_pool(pool)
        text = PROJECT.read_text().replace("registry.example.com/joinbench:cpu", image or "none")
        project = yaml.safe_load(text.replace("silence_s: 1200", f"silence_s: {SILENCE_S}"))
        # Or a test at two in the morning would have company.
        project["definitions"]["every_night"]["schedules"][0]["active"] = False
        (self.folder / "prefect.yaml").write_text(yaml.safe_dump(project))
        deploy = [*PREFECT, "deploy", "--name", f"*-{self.kind}"]
        done = subprocess.run(deploy, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextmanager
    def worker(self):
        command = [*PREFECT, "worker", "start", "--pool", self.name, "--install-policy=never"]
        log = self.folder / "worker.log"
        try:
            with servers.running(command, log, env=self.env, cwd=self.folder) as process:
                yield process
        finally:
            print(log.read_text())

    def start_night(self, repeats=1, cluster=None, **job_variables):
        """The shipped spec, made small."""
        night = self.client.read_deployment_by_name(f"joinbench/nightly-{self.kind}")
        spec = night.parameters["spec"] | {"repeats": repeats}
        spec["workload"] = {"rows": 20_000, "engines": ["dask-tasks"]}
        spec["cluster"] |= {"workers": 1, "memory_limit": "1GiB", **(cluster or {})}
        return self.client.create_flow_run_from_deployment(
            night.id, parameters={"spec": spec}, job_variables=job_variables
        ).id

    def until(self, condition, what, timeout_s=300):
        """Slowly, since the server shares two cores with the runs."""
        return servers.wait_for(condition, what, timeout_s, pause_s=0.5)

    def record(self, flow_run_id):
        runs = self.database.newest(9)
        return next((run for run in runs if run.flow_run_id == str(flow_run_id)), None)

    def wait_for_samples(self, flow_run_id):
        def has_some():
            state = self.client.read_flow_run(flow_run_id).state
            assert not state.is_final(), state.message
            return (run := self.record(flow_run_id)) and run.samples

        self.until(has_some, "a sample")

    def cancel(self, flow_run_id):
        self.client.set_flow_run_state(flow_run_id, Cancelling())

    def ended(self, flow_run_id):
        def state():
            found = self.client.read_flow_run(flow_run_id).state
            return found if found.is_final() else None

        return self.until(state, "the flow run to end")

    def assert_alerted_once(self, flow_run_id):
        """By a block of each kind."""

        def told():
            return [alert for alert in self.alerts if str(flow_run_id) in str(alert)]

        self.until(lambda: len(told()) >= 2, "the alerts", 60)
        custom, plain = sorted(told(), key=lambda alert: "subject" not in alert)
        assert custom["subject"] == f"joinbench: nightly-{self.kind} crashed"
        assert json.loads(plain["raw"])["text"].startswith(custom["subject"])


@contextmanager
def work_pool(kind, folder, database, host="127.0.0.1"):
    with (
        servers.prefect_server(folder, host) as url,
        temporary_settings({"api.url": url}),
        get_client(sync_client=True) as client,
        serving.webhook() as (hook, alerts),
    ):
        serving.add_block("joinbench", hook)
        Webhook(url=hook).save("joinbench-plain")
        env = os.environ | HEARTBEAT | {"PREFECT_API_URL": url, "JOINBENCH_DB": database}
        env["PREFECT_WORKER_QUERY_SECONDS"] = "2"
        yield Pool(client, kind, folder, env, alerts)
