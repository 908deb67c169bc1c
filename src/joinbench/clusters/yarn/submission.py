"""One submitted application: how it stands, the heartbeat that keeps it alive, and its end."""

import itertools
import math
import threading
import time
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any

from joinbench.clusters.yarn import container
from joinbench.clusters.yarn.driver import LIVE, Driver, YarnRefused, ask, begin
from joinbench.common.deadline import POLL_S, Deadline
from joinbench.common.errors import DeadlinePassed

_WAITING, _ENDED = ("WAITING", "REQUESTED"), ("SUCCEEDED", "FAILED", "KILLED")
_PATIENCE_S = 10.0


class Submission:
    def __init__(self, driver: Driver, application: dict[str, Any], idle_s: float) -> None:
        self._driver, self._heartbeat_s = driver, min(idle_s / 10, 10)
        self._id = begin(lambda: driver.client.submit(application))
        self._master: Any = None
        self._heartbeat_stopped = threading.Event()
        self._asked_at = -math.inf
        self._made_at = time.monotonic()
        self.id = ""
        self.report: Any = None
        """The ResourceManager's latest."""
        self.containers: list[Any] = []
        self.store: dict[str, str] = {}
        self.trouble: str | None = None
        """Why there was no answer when it was last asked."""

    def wait_until_submitted(self, deadline: Deadline) -> None:
        state = "The application's files were being uploaded"
        deadline.wait_until(lambda: wait([self._id], POLL_S).done, lambda: state)
        self.id = self._id.result()

    @property
    def has_ended(self) -> bool:
        return bool(self.report) and self.report.state not in LIVE

    @property
    def address(self) -> str | None:
        return self.store.get(container.FOR_CLIENTS)

    @property
    def is_placed(self) -> bool:
        return bool(self.containers) and not self.waiting()

    def waiting(self) -> list[Any]:
        return [each for each in self.containers if each.state in _WAITING]

    def fault_of(self, each: Any) -> str | None:
        """What the check in that container found."""
        return self.store.get(container.FAULT + each.id)

    def failed(self) -> list[Any]:
        return [each for each in self.containers if each.state in _ENDED or self.fault_of(each)]

    def poll(self) -> None:
        """A ResourceManager serves many, so it is asked less often as the wait grows."""
        now = time.monotonic()
        if now - self._asked_at >= min(0.2 + (now - self._made_at) / 50, self._heartbeat_s):
            self.refresh()

    def refresh(self) -> None:
        try:
            self.report = ask(lambda: self._driver.client.application_report(self.id))
            if self.report.state == "RUNNING":
                ask(self._read_master, _PATIENCE_S * 3)
            self.trouble = None
        except YarnRefused as error:
            self.trouble = str(error)
        self._asked_at = time.monotonic()

    def stop_heartbeat(self) -> None:
        self._heartbeat_stopped.set()

    def end(self, deadline: Deadline) -> None:
        self.stop_heartbeat()
        try:
            # Even one that was given up on may yet reach YARN.
            self.wait_until_submitted(deadline)
        except YarnRefused:
            return
        if self._master and not self.has_ended:
            # Then YARN's history does not show every run as killed.
            patience = Deadline("", min(deadline.remaining_s / 2, _PATIENCE_S))
            with suppress(YarnRefused, DeadlinePassed):
                ask(self._master.shutdown, patience.seconds)
                patience.wait_until(lambda: self._has_just_ended(patience), str)
            self._master.close()
        # This waits for the end, and also removes the application's files from HDFS.
        self._driver.ask(lambda client: client.kill_application(self.id), deadline)

    def _has_just_ended(self, deadline: Deadline) -> bool:
        client = self._driver.client
        self.report = ask(lambda: client.application_report(self.id), deadline.remaining_s)
        return self.has_ended

    def _read_master(self) -> None:
        if not self._master:
            self._master = self._driver.client.connect(self.id, wait=False)
            threading.Thread(target=self._send_heartbeats, daemon=True).start()
        found = self._master.get_containers(states=[*_WAITING, "RUNNING", *_ENDED])
        # After the containers, since each stores its fault before it ends.
        store = self._master.kv.get_range()
        self.containers = sorted(found, key=lambda each: (each.service_name, each.instance))
        self.store = {key: value.decode() for key, value in store.items()}

    def _send_heartbeats(self) -> None:
        for number in itertools.count():
            # A lost beat is made up for by the next.
            begin(partial(self._master.kv.put, container.HEARTBEAT, b"%d" % number))
            if self._heartbeat_stopped.wait(self._heartbeat_s):
                return
