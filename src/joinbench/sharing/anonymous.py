"""Take the names of hosts and users out of runs.

A name becomes an alias made with a key that stays in the home. So a node has the same alias in
every export of this site and in no other's, and nobody can test a guess against it. Where a name
could hide unseen, as in a quoted log or a job's prologue, the whole text goes.
"""

import getpass
import hmac
import re
import secrets
import socket
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from filelock import FileLock
from toolz import get_in

from joinbench.analysis.differences import flattened
from joinbench.common import home
from joinbench.measure.records import RunRecord, Sample, Step, Trace, WorkerMetrics
from joinbench.sharing.other_tools import UNKNOWN
from joinbench.sharing.stored_spec import TYPES
from joinbench.sharing.untrusted import rewritten
from joinbench.sharing.validation import LONGEST_NAME
from joinbench.spec import Spec
from joinbench.spec.units import choices_of

WITHHELD = "Its message was left out of the export, as it may name hosts and users."

# A key whose text is not listed here gets an alias, so one that is added later is safe too.
_PLAIN_KEYS = re.compile(
    r"name|site|limits\.(transport|units)|workload\."
    r"(dataset|engines|array\.operations|files\.(left|right)_format\.encoding)|cluster\."
    r"(provider|interface|price\.currency|jobqueue\.(cores|processes|memory|walltime|interface))"
)
_DEFAULTS = dict(flattened(Spec().model_dump(mode="json")))
_WORD = re.compile(r"[^\W_]+")
_NAME = re.compile(r"[^\W_]+(?:[._-][^\W_]+){0,15}")
_ADDRESS = re.compile(r"(\w+://)?(\[[^\]]*\]|[^:/]*)((?::\d+)?(?:/\d+)*)")
_REST = r"""[^\s"'<>()]*[^\s"'<>().,;:]"""
_LOCATIONS = re.compile(
    rf"(?P<url>\b\w+://{_REST})"
    rf"|(?P<path>(?<![\w/])(?:~[\w.-]*|\.{{0,2}}|[A-Za-z]:)[/\\]\w{_REST}"
    rf"|(?<![\w.-])[\w.-]+/[\w.-]+[/:.]{_REST})"
    r"|(?P<user>(?<![\w.+-])[\w.+-]+@[\w.-]*\w)"
    r"|(?P<host>\b\d{1,3}(?:\.\d{1,3}){3}\b|(?<![\w:])(?:[0-9a-f]{0,4}:){3,7}[0-9a-f]{1,4}\b"
    r"|\b[0-9a-f]{1,4}::[0-9a-f]{1,4}\b|(?<![\w.-])[a-z][\w.-]*(?=:\d{2,5}\b)"
    r"|(?<![\w.-])(?!(?:cluster|workload|deadlines|limits|warmup|dask|distributed)\.)"
    r"[\w-]+(?:\.[\w-]+)*\.[a-z][\w-]+)",
    re.IGNORECASE,
)
_OWNER = re.compile(r"(?:/home\w*|/Users|/u|/users?|/scratch|/work)/([\w.-]+)|~([\w.-]+)/")
_FOLDER = re.compile(r" \([^;()]*/")
_NOT_TELLING = {"default", "localhost", "joinbench", UNKNOWN}


class Anonymiser:
    def __init__(self, hosts: Iterable[str]) -> None:
        """`hosts` are those of all stored runs: a warning may name a node that its run lacks."""
        self._key, self._known = _key(), dict[str, str]()
        self._scrubbed = lru_cache(maxsize=2**16)(self._without_known_names)
        for host in (*hosts, socket.gethostname()):
            self._host(host)
        with suppress(KeyError, OSError):
            self._learn("user", getpass.getuser())

    def __call__(self, run: RunRecord, *, with_sums: bool = False) -> RunRecord:
        self._learn_from(run)
        address, host = self._address, self._host

        def between_aliases(link: Any) -> Any:
            return replace(link, source=address(link.source), target=address(link.target))

        # These come first, so that the names in them are known when the prose is searched.
        run = replace(
            run,
            host=host(run.host),
            flow_run_id=None,
            place=None,
            spec=self._section(run.spec, ""),
            sweep_point=run.sweep_point and self._section(run.sweep_point, ""),
            workers=[
                replace(
                    worker,
                    address=address(worker.address),
                    node=host(worker.node),
                    name=worker.name and self._worker_name(worker.name),
                    gpu_uuid=worker.gpu_uuid and self._alias("gpu", worker.gpu_uuid),
                    # A kernel may be named after its site, and an interface after its MAC address.
                    os=worker.os and re.sub(r"(?<=\d)[-+]\S*$", "", self._scrubbed(worker.os)),
                    nic=worker.nic and self._scrubbed(re.sub("^enx.*", "enx", worker.nic)),
                    # What follows a + is whatever its builder chose.
                    versions={k: re.sub(r"\+.*", "+local", v) for k, v in worker.versions.items()},
                )
                for worker in run.workers
            ],
            links=list(map(between_aliases, run.links)),
            transfers=list(map(between_aliases, run.transfers)),
        )
        return replace(
            run,
            name=self.name(run.name),
            spec=run.spec | {"name": self.name(run.spec["name"])},
            error=run.error and WITHHELD,
            notes=[self._prose(note) for note in run.notes],
            # After its colon, a warning may quote another program's error.
            warnings=[self._prose(re.sub(r"(?s)(: |\n).*", ".", text)) for text in run.warnings],
            samples=[
                replace(
                    sample,
                    reason=sample.reason and self._reason(sample),
                    # They would tell the totals of a user's own data.
                    sums=sample.sums if with_sums else None,
                    steps=list(map(self._step, sample.steps)),
                    loads={address(at): self._metrics(load) for at, load in sample.loads.items()},
                )
                for sample in run.samples
            ],
            traces=[self.trace(trace) for trace in run.traces],
            readings=[
                replace(
                    each,
                    worker=address(each.worker),
                    fault=each.fault
                    and self._prose(re.sub(r"(?s)(?<=^failed): .*", "", each.fault)),
                )
                for each in run.readings
            ],
            steps=list(map(self._step, run.steps)),
            findings=[
                replace(each, source=self._source(each.source), message=WITHHELD)
                for each in run.findings
            ],
            code=[],
        )

    def _worker_name(self, name: str) -> str:
        if "://" in name:
            return self._address(name)
        return name if name.isdecimal() else self._learn("worker", name)

    def _step(self, step: Step) -> Step:
        return replace(step, name=self._scrubbed(step.name), source=self._source(step.source))

    def _source(self, source: str | None) -> str | None:
        return source and self._scrubbed(source.rpartition("/")[2])

    def _reason(self, sample: Sample) -> str:
        """An error may quote anything. What happened to a worker is in our own words."""
        reason = sample.reason or ""
        if sample.status == "rejected" and not re.match(r"(a |the )?workers? ", reason):
            return WITHHELD
        return self._prose(re.sub(r"(?s): .*", "", reason))

    def _metrics(self, metrics: WorkerMetrics) -> WorkerMetrics:
        """The figures stay. A site's own package may have named a metric after one of its hosts."""
        return replace(metrics, other_metrics=rewritten(metrics.other_metrics, self.name))

    def name(self, text: str) -> str:
        return self._prose(text)[:LONGEST_NAME]

    def _learn_from(self, run: RunRecord) -> None:
        place = run.place or {}
        texts = [str(value) for _, value in flattened(run.spec)]
        for text in (*texts, *place.values(), run.error or "", *run.notes, *run.warnings):
            for found in _OWNER.finditer(text):
                self._learn("user", found[1] or found[2])
        for value in place.values():
            self._address(value) if "://" in value else self._learn("name", value)

    def _alias(self, kind: str, name: str) -> str:
        digest = hmac.digest(self._key, name.lower().encode(errors="replace"), "sha256")
        return f"{kind}-{digest.hex()[:10]}"

    def _learn(self, kind: str, name: str) -> str:
        alias = self._alias(kind, name)
        is_telling = name.lower() not in _NOT_TELLING and not name.isdecimal()
        if is_telling and name.lower() not in self._known:
            self._known[name.lower()] = alias
            self._scrubbed.cache_clear()
        return alias

    def _host(self, name: str) -> str:
        if name == UNKNOWN:
            return name
        self._learn("host", name.partition(".")[0])
        return self._learn("host", name)

    def _address(self, address: str) -> str:
        if re.fullmatch(r"worker \d+", address):
            return address
        if found := _ADDRESS.fullmatch(address):
            return f"{found[1] or ''}{self._host(found[2].strip('[]'))}{found[3]}"
        return self._alias("url", address)

    def _section(self, section: dict[str, Any], prefix: str) -> dict[str, Any]:
        return {key: self._setting(prefix + key, value) for key, value in section.items()}

    def _setting(self, key: str, value: Any) -> Any:
        kind = get_in(key.split("."), TYPES)
        if _PLAIN_KEYS.fullmatch(key) or value in (_DEFAULTS.get(key), *choices_of(kind)):
            return value
        if isinstance(value, dict) and isinstance(kind, dict):
            return self._section(value, f"{key}.")
        if isinstance(value, dict):
            # Another program's keys. Even their names, and a number such as a user's id, may tell.
            for _, text in flattened(value):
                self._setting(f"{key}.", text if _NAME.fullmatch(str(text)) else None)
            return {k: v for k, v in value.items() if _PLAIN_KEYS.fullmatch(f"{key}.{k}")}
        if isinstance(value, list):
            return [self._setting(key, item) for item in value]
        if not isinstance(value, str):
            return value
        if key == "cluster.address":
            return self._address(value)
        # The names of columns are ordinary words, which prose is left to use.
        is_column = key.endswith(
            ("keys", "files.columns", "_format.names", "_format.text", "_format.nulls")
        )
        return self._alias("name", value) if is_column else self._learn("name", value)

    def _prose(self, text: str) -> str:
        def alias(found: re.Match[str]) -> str:
            if found.lastgroup == "url":
                return self._address(found[0])
            return self._alias(found.lastgroup or "", found[0])

        return self._scrubbed(_LOCATIONS.sub(alias, text))

    def _without_known_names(self, text: str) -> str:
        return _NAME.sub(lambda found: self._within(found[0]), text)

    def _within(self, name: str) -> str:
        """A known name counts as a part of a longer one too, as in ``ann-gpu07-test``."""
        words = list(_WORD.finditer(name))
        for first, start in enumerate(words):
            for end in reversed(words[first:]):
                if alias := self._known.get(name[start.start() : end.end()].lower()):
                    return name[: start.start()] + alias + self._within(name[end.end() :])
        return name

    def trace(self, trace: Trace) -> Trace:
        profile = Counter[str]()
        for stack, count in trace.profile.items():
            # A frame names its file's folder, which may be somebody's home.
            profile[self._scrubbed(_FOLDER.sub(" (", stack))] += count
        addresses = {task.get("worker") for task in trace.task_stream}
        aliases = {address: self._address(address) for address in addresses if address}
        tasks = [
            {
                key: aliases[value]
                if key == "worker" and value
                else (value if key == "spans" else rewritten(value, self._scrubbed))
                for key, value in task.items()
            }
            for task in trace.task_stream
        ]
        return replace(trace, task_stream=tasks, profile=dict(profile))


def _key() -> bytes:
    path = home.folder() / "aliases.key"
    with FileLock(path.with_suffix(".lock"), mode=0o600):
        path.touch(mode=0o600)
        if not path.stat().st_size:
            path.write_text(secrets.token_hex(32))
        return path.read_bytes()
