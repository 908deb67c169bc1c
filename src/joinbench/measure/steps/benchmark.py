"""The steps of one sample of a benchmark."""

import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePath

from distributed import Client

from joinbench.internals.hooks import Hooks
from joinbench.measure.records import Step
from joinbench.measure.steps.frames import UserFiles
from joinbench.measure.steps.ledger import Ledger
from joinbench.measure.steps.origins import Origins
from joinbench.measure.steps.probe import Probe
from joinbench.measure.steps.script import ScriptSampler
from joinbench.measure.steps.tap import Tap
from joinbench.measure.steps.timeline import Timeline

_SCRIPT = re.compile(r"joinbench_job_\w+\.py")
"""Each worker has a job in a folder of another name, and its script under a made-up one."""


class SampleSteps:
    """Workers' threads are sampled only for the user's own `code`, as `Workload.code_files`."""

    def __init__(self, client: Client, prefix: str, code: Mapping[str, bytes] | None) -> None:
        self._client, self._tap, self._code = client, Tap(f"{prefix}-steps", client), code
        self._users, self._timeline = UserFiles(), Timeline(Ledger(self._source), time.time())
        self._origins = Origins(self._tap.name, self._users, lambda by: by in (None, client))

    @contextmanager
    def prepared(self) -> Iterator[None]:
        probe = Probe(self._tap.name, self._users, {}, is_sampling=self._code is not None)
        self._client.sync(self._tap.open, probe, has_source=True)
        try:
            self._take(is_last=False)
            yield
        except BaseException:
            with suppress(Exception):
                self._take(is_last=True)
            raise
        self._timeline.add(self._origins.take())
        self._take(is_last=True)
        self._timeline.close()

    @contextmanager
    def clocked(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback((hooks := Hooks()).remove)
            self._origins.follow_building(hooks)
            self._origins.follow_submitting(hooks)
            stack.callback((sampler := ScriptSampler(self._users, threading.get_ident())).stop)
            yield
        self._timeline.add({"script": [*sampler.take(), (time.time(), None)]})

    @property
    def found(self) -> list[Step]:
        return self._timeline.ledger.steps()

    @property
    def input_bytes(self) -> int | None:
        return None if self._code is None else self._timeline.ledger.input_bytes

    def with_script(self, text: str) -> str:
        """With the name that the user has for the job's script."""
        return _SCRIPT.sub(lambda _: next(iter(self._code or ()), "script"), text)

    def _take(self, is_last: bool) -> None:
        self._timeline.add(self._client.sync(self._tap.take, is_last=is_last) or {})

    def _source(self, path: str, line: int) -> str:
        uploaded = path.partition("joinbench-job-")[2].partition("/")[2]
        return f"{self.with_script(uploaded or PurePath(path).name)}:{line}"
