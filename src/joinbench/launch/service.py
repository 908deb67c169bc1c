"""The process behind `joinbench serve`: Prefect's runner, and its server if none is configured.

It has a session of its own. Ctrl-C would otherwise reach a run twice, from the terminal and from
the runner, and the second signal would cut its teardown short.
"""

import asyncio
import json
import os
import secrets
import socket
import threading
from contextlib import ExitStack
from contextvars import copy_context
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_client, settings
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron, Interval
from prefect.types.entrypoint import EntrypointType

from joinbench.common import home
from joinbench.common.background import in_background
from joinbench.common.child import SERVICE_GRACE_S, Parent
from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput, JoinbenchError
from joinbench.flows import deployments
from joinbench.orchestration.receivers import PREFIX, Receivers
from joinbench.orchestration.server import Served, Server, configured_url
from joinbench.single_run.causes import cause_of
from joinbench.store.outbox import Alert
from joinbench.tasks.alerting import notify

POLL_S = 3
BLOCKS_POLL_S = 15
START_S = 600
COLLECT_EVERY = timedelta(hours=1)


def main() -> None:
    parent = Parent(SERVICE_GRACE_S)
    try:
        _serve(parent)
    except (JoinbenchError, ChildProcessError) as error:
        parent.announce(json.dumps({"error": str(error), "bad": isinstance(error, BadInput)}))


def _serve(parent: Parent) -> None:
    asked, folder = parent.settings, home.folder("serve")
    wanted = _deployments(asked)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / "serve.lock", blocking=False))
        except Timeout:
            raise BadInput(f"joinbench serve is running already for {folder.parent}.") from None
        served = None if configured_url() else Served(_free(asked["port"]), _password(folder))
        server = Server("serve", folder, served)
        stack.callback(server.stop)
        stack.enter_context(server.in_use(Deadline("nothing; see the log", START_S)))
        # One run at a time, whichever its deployment.
        runner = Runner("joinbench", query_seconds=POLL_S, prefetch_seconds=1, limit=1)
        for deployment in wanted:
            runner.add_deployment(deployment)
        receivers = Receivers()
        in_background(partial(copy_context().run, _keep_fresh, receivers, parent.gone))
        names = [each.name for each in wanted]
        lines = _welcome(asked, names, receivers, folder if served else None)
        parent.announce(json.dumps({"lines": lines}))
        try:
            asyncio.run(_run_until(parent.gone, runner, server))
        except Exception as error:
            if not parent.gone.is_set():
                _alert_of_end(error, receivers)
            raise


def _keep_fresh(receivers: Receivers, gone: threading.Event) -> None:
    """They cannot be asked for once the server has gone."""
    while not gone.wait(BLOCKS_POLL_S):
        receivers.refresh()


def _alert_of_end(error: Exception, receivers: Receivers) -> None:
    subject = f"serve has stopped on {socket.gethostname()}"
    body = f"No night runs until it is started again. The cause: {cause_of(error)}"
    notify.fn([Alert("serve", "stopped", subject, body)], receivers, None)


async def _run_until(gone: threading.Event, runner: Runner, server: Server) -> None:
    running = asyncio.create_task(runner.start())
    while not running.done() and not (runner.started and gone.is_set()):
        if server.has_died():
            # Or the alert would wait while Prefect's client tried that again for a minute.
            runner.pause_on_shutdown = False
            await runner.cancel_all()
            running.cancel()
            raise ChildProcessError(f"Prefect's server has ended. See {server.log}")
        await asyncio.sleep(0.2)
    if not running.done():
        await runner.astop()
    await running


def _deployments(asked: dict[str, Any]) -> list[RunnerDeployment]:
    try:
        schedule = asked["cron"] and Cron(asked["cron"], timezone=asked["timezone"])
    except ValueError:
        raise BadInput(
            f"--cron: {asked['cron']!r} is not a schedule. Write one such as '0 2 * * *', or off."
        ) from None
    spec = {"spec": asked["spec"]}
    plans: list[tuple[Any, str, Any, dict[str, Any]]] = [
        (deployments.nightly, "nightly", schedule, spec),
        (deployments.ad_hoc, "ad-hoc", None, spec),
        (deployments.sweep, "sweep", None, spec),
    ]
    if asked["collect"]:
        from joinbench.flows.collect import collect

        hourly = Interval(COLLECT_EVERY)
        plans.append((collect, "collect", hourly, asked["collect"]))
    return [
        flow.to_deployment(
            name,
            schedules=[when] if when else [],
            parameters=parameters,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow, name, when, parameters in plans
    ]


def _free(port: int) -> int:
    try:
        with socket.create_server(("127.0.0.1", port)) as listener:
            return int(listener.getsockname()[1])
    except OSError as error:
        raise BadInput(
            f"--port: cannot listen on {port}: {os.strerror(error.errno or 0)}. Choose another, "
            "or set PREFECT_API_URL to use a Prefect server that is running."
        ) from None


def _password(folder: Path) -> str:
    """Whoever reaches the server can run code as this user, and loopback is open to all users."""
    file = folder / "password"
    file.touch(mode=0o600)
    if not file.read_text().strip():
        file.write_text(f"joinbench:{secrets.token_urlsafe()}\n")
    return file.read_text().strip()


def _welcome(
    asked: dict[str, Any], names: list[str], receivers: Receivers, private: Path | None
) -> list[str]:
    current = settings.get_current_settings()
    with get_client(sync_client=True) as client:
        api = str(client.api_url.copy_with(userinfo=b"")).rstrip("/")
    when = f"at '{asked['cron']}' in {asked['timezone']}" if asked["cron"] else "only when asked"
    blocks = ", ".join(receivers.names)
    lines = [
        f"Serving {', '.join(names)}. nightly runs {when}.",
        f"UI      {current.ui_url}"
        if private or "@" not in str(current.ui_url)
        else f"API     {api}",
        f"Alerts  {blocks or f'nowhere yet: in the UI, add a notification block named {PREFIX}'}",
        *(f"        {fault}" for fault in receivers.faults),
    ]
    if private:
        login = f"PREFECT_API_URL={api} PREFECT_API_AUTH_STRING=\"$(cat '{private}/password')\""
        lines[2:2] = [f"Login   the line in {private}/password", f"Shell   export {login}"]
    return lines


if __name__ == "__main__":
    main()
