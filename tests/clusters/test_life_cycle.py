"""What all providers share, with no cluster."""

import socket
from unittest.mock import Mock

import pytest

from joinbench.clusters.base import get_provider
from joinbench.clusters.managed import ManagedProvider
from joinbench.clusters.worker_logs import known_cause
from joinbench.common.background import in_background
from joinbench.common.deadline import Deadline
from joinbench.common.errors import DeadlinePassed, JoinbenchError
from joinbench.spec import ClusterSpec


class Toy(ManagedProvider):
    def configure(self):
        self.made, self.stuck, self.address = [], set(), None

    def render(self):
        return ""

    def start(self, deadline, logs, imports):
        for part in ("folder", "scheduler", "workers"):
            self.made.append(part)
            self.on_stop(lambda deadline, part=part: self.remove(part))
        return self.wait_for(lambda: self.address, deadline, lambda: "It had no address")

    def remove(self, part):
        if part in self.stuck:
            raise JoinbenchError(f"{part} is stuck")
        assert set(self.made[self.made.index(part) + 1 :]) <= self.stuck
        self.made.remove(part)


def test_a_start_that_failed_is_undone_in_reverse_and_only_once():
    toy = Toy(ClusterSpec())
    with pytest.raises(DeadlinePassed, match="It had no address after 0 s"):
        toy.start(Deadline("deadlines.provision", 0), None, [])
    for _ in range(2):
        toy.stop(Deadline("", 1))
        assert toy.made == []


def test_a_removal_that_fails_holds_up_no_other_and_is_tried_again():
    toy = Toy(ClusterSpec())
    toy.address, toy.stuck = "tls://here", {"scheduler"}
    assert toy.start(Deadline("", 1), None, []) == "tls://here"
    with pytest.raises(JoinbenchError, match="scheduler is stuck"):
        toy.stop(Deadline("", 1))
    assert toy.made == ["scheduler"]
    toy.stuck.clear()
    toy.stop(Deadline("", 1))
    assert toy.made == []


def test_a_new_provider_gets_tls_and_the_common_checks():
    toy = Toy(ClusterSpec(provider="local", device="cpu", ucx={"infiniband": True}))
    assert (toy.protection, toy.security.require_encryption) == ("tls", True)
    assert toy.faults() == ["cluster.ucx: these switches need protocol ucx."]
    assert Toy(ClusterSpec(security=False)).security is None


def test_jobs_are_cancelled_though_their_scheduler_never_answers():
    spec = ClusterSpec(provider="slurm", device="gpu", workers=1, security=False)
    batch, jobs = get_provider("slurm")(spec), Mock(states={"7": None})
    jobs.in_phase.side_effect = lambda *phases: ["7"] * ("running" in phases)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        batch._job_scheduler = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        in_background(lambda: batch._end_jobs(jobs, Deadline("", 60))).result(60)
    jobs.cancel.assert_called_with(["7"])


@pytest.mark.parametrize(
    ("said", "is_cause"),
    [
        ("DIAG  client ep 0x1 failed to connect to 10.0.0.1:5 using tcp cms", True),
        ("DIAG  resolve callback failed with error: Destination is unreachable", True),
        ("ERROR no usable transports/devices", True),
        ("DIAG  req 0x1: error during flush: Connection reset by remote peer", False),
        ("DIAG  ep 0x1: error 'Endpoint timeout' on tcp/lo will not be handled", False),
    ],
)
def test_only_what_ucx_says_of_a_failure_is_a_cause(said, is_cause):
    cause = known_cause([f"[1.2] [node:3 :0] file.c:4 UCX  {said}"])
    assert (said in cause) if is_cause else cause is None
