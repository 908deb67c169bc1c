"""Say why an application or its containers did not start or did not last, and what to change."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from joinbench.clusters import worker_logs
from joinbench.clusters.yarn import container, nodes
from joinbench.clusters.yarn.driver import Driver, YarnRefused, ask, in_one_line
from joinbench.clusters.yarn.layout import YarnLayout
from joinbench.clusters.yarn.logs import Logs
from joinbench.clusters.yarn.submission import Submission

MOST_EXPLAINED, LINES_SHOWN = 2, 6
_NO_PYTHON = re.compile(
    r"No module named|\.skein\.sh: line \d+: .*: (No such file|.*not found|Perm)"
)
_BOILERPLATE = re.compile(r", please note that|Error file: prelaunch|For more detailed output")


@dataclass(frozen=True)
class Diagnosis:
    layout: YarnLayout
    driver: Driver
    submission: Submission
    folder: Path

    def rejection(self, said: str) -> str:
        remedy = self._remedy(said) or "`run --dry-run` shows what was submitted."
        return f"YARN rejected the application: {said}. {remedy}"

    def causes(self) -> list[str]:
        submission = self.submission
        if submission.has_ended:
            return [self._ending()]
        causes = []
        if submission.trouble:
            causes.append(
                f"Application {submission.id} does not answer: {submission.trouble}. This machine "
                "must reach the nodes' ports, with no HTTP proxy between (see no_proxy)."
            )
        # Workers end when their scheduler does, and would only mislead.
        failed = submission.failed()
        failed = [each for each in failed if each.service_name == "scheduler"] or failed
        causes += [self._failure(each) for each in failed[:MOST_EXPLAINED]]
        if more := failed[MOST_EXPLAINED:]:
            causes.append(
                f"{len(more)} more failed. See `yarn logs -applicationId {submission.id}`."
            )
        if failed or not submission.report:
            return causes
        return causes + list(self._troubles() if submission.is_placed else self._waiting())

    @cached_property
    def _logs(self) -> Logs:
        return Logs(self.submission.id, self.folder)

    @cached_property
    def _nodes(self) -> list[Any]:
        with suppress(YarnRefused):
            return list(ask(lambda: self.driver.client.get_nodes(["RUNNING"])))
        return []

    def _remedy(self, said: str) -> str | None:
        wanted = self.layout.spec.yarn
        if "Invalid resource request" in said and "label" not in said:
            needs = " ".join(
                f"The {service} container needs {request}: lower {self.layout.keys_of(service)}."
                for service, request in self._oversized(said).items()
            )
            return f"{needs} Or choose another cluster.yarn.queue than {wanted.queue}."
        if "yarn.io/gpu" in said:
            return nodes.SCHEDULE_GPUS
        if "label" in said.lower():
            return "Change cluster.yarn.node_label, or choose a cluster.yarn.queue that may use it."
        if "queue" in said.lower():
            with suppress(YarnRefused):
                queues = ask(lambda: self.driver.client.get_all_queues())
                names = ", ".join(sorted(queue.name for queue in queues))
                return f"Set cluster.yarn.queue to one that you may use. There are: {names}."
        if wanted.environment and Path(wanted.environment).name in said:
            return "Check cluster.yarn.environment."
        if "Permission denied" in said:
            return "skein needs a home folder of yours on Hadoop's default file system."
        return None

    def _oversized(self, said: str) -> dict[str, Any]:
        """YARN names the request, rounded up, and the most that it allows."""
        services = self.layout.services
        most = re.search(r"maximum allowed allocation=<memory:(\d+), vCores:(\d+)", said)
        return {
            service: request
            for service, request in services.items()
            if most and (request.memory_mib > int(most[1]) or request.vcores > int(most[2]))
        } or services

    def _ending(self) -> str:
        subject = f"Application {self.submission.id}"
        report = self.submission.report
        said = in_one_line(_BOILERPLATE.split(report.diagnostics)[0])
        if said.startswith(container.IDLE):
            return f"{subject} {said}. Raise cluster.yarn.idle_timeout."
        if said.startswith("Application driver failed"):
            return (
                f"{subject} ended, as Python failed on {report.host}. {container.SAME_ENVIRONMENT}"
            )
        remedy = self._remedy(said) or f"See `yarn logs -applicationId {self.submission.id}`."
        return (
            f"{subject} ended ({report.final_status}): {said or 'YARN gives no reason'}. {remedy}"
        )

    def _failure(self, each: Any) -> str:
        if not self._logs.path(each.yarn_container_id).exists():
            # Once a container has ended, the ResourceManager no longer knows where it ran.
            at = [
                node.id for node in self._nodes if node.http_address == each.yarn_node_http_address
            ]
            where = ["-nodeAddress", at[0]] if at else []
            self._logs.fetch("-containerId", each.yarn_container_id, *where)
        lines, said = self._logs.lines(each.yarn_container_id), in_one_line(each.exit_message)
        cause = (
            self.submission.fault_of(each)
            or self._known_cause(each, said, lines)
            or f"ended: {said}. If it was preempted or its node failed, run again, or choose "
            "another cluster.yarn.queue. Otherwise mend what its log names."
        )
        return self._with_log(each, cause, lines)

    def _known_cause(self, each: Any, said: str, lines: list[str]) -> str | None:
        more_memory = worker_logs.MORE_MEMORY
        if each.service_name == "scheduler" and not self.layout.gpus:
            more_memory = "Raise cluster.yarn.scheduler_memory."
        if "virtual memory" in said:
            return (
                f"was killed for its address space: {said}. Python and CUDA reserve far more than "
                "they use: set yarn.nodemanager.vmem-check-enabled to false."
            )
        if "physical memory used" in said or "exceeding memory limits" in said:
            return f"ran out of memory: {said}. {more_memory}"
        if any(map(_NO_PYTHON.search, lines)):
            return f"lacks software. {container.SAME_ENVIRONMENT}"
        return worker_logs.known_cause(lines, more_memory)

    def _troubles(self) -> Iterator[str]:
        """A nanny restarts its worker, so a container outlives one that ran out of memory."""
        self._logs.fetch()
        shown = 0
        for each in self.submission.containers:
            lines = self._logs.lines(each.yarn_container_id)
            if shown < MOST_EXPLAINED and (cause := self._known_cause(each, "", lines)):
                shown += 1
                yield self._with_log(each, cause, lines)

    def _with_log(self, each: Any, cause: str, lines: list[str]) -> str:
        subject = f"Container {each.id} on {each.yarn_node_http_address.rpartition(':')[0]}"
        if not (path := self._logs.path(each.yarn_container_id)).exists():
            return (
                f"{subject} {cause}\nIts log could not be read. Try `yarn logs -applicationId "
                f"{self.submission.id} -containerId {each.yarn_container_id}`."
            )
        if not lines:
            return f"{subject} {cause}\nIts log is empty."
        end = "".join(f"\n  {worker_logs.printable(line)[:300]}" for line in lines[-LINES_SHOWN:])
        return f"{subject} {cause}\nIts log ({path}) ends:{end}"

    def _waiting(self) -> Iterator[str]:
        submission, queue = self.submission, self.submission.report.queue
        if submission.report.state != "RUNNING":
            said = in_one_line(submission.report.diagnostics) or "YARN gives no reason"
            yield f"Application {submission.id} waits in the queue {queue}: {said}."
        for service, request in self.layout.services.items():
            if count := sum(each.service_name == service for each in submission.waiting()):
                yield (
                    f"{count} of {request.count} {service} containers wait in the queue {queue}. "
                    f"Each needs {request}."
                )
        if usable := nodes.labelled(self._nodes, self.layout.spec.yarn.node_label):
            yield f"The node with the most free has {nodes.most_free(usable)}."
        else:
            yield "No NodeManager is running for it."
        with suppress(YarnRefused):
            limits = ask(lambda: self.driver.client.get_queue(queue))
            if 0 < limits.max_capacity < 100:
                yield f"The queue may use at most {limits.max_capacity:.0f}% of its parent."
        yield "Lower cluster.workers, ask for smaller containers, or set cluster.yarn.queue."
