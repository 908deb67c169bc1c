"""Read the answers of systems that cannot run here. The samples follow their manuals."""

import pytest

from joinbench.clusters.batch import SYSTEMS
from joinbench.clusters.batch.jobs import Jobs
from joinbench.clusters.batch.system import JobState

PBS = """Job Id: 11.server
    Job_Name = ours
    job_state = Q
    comment = Can Never Run: Insufficient amount of resource: ngpus (R: 9 A: 4
\t T: 4)

Job Id: 12.server
    Job_Name = theirs
    job_state = R

Job Id: 13.server
    Job_Name = ours
    job_state = R
"""
LSF = """11|PEND|Not enough hosts to meet the job's GPU requirement;|-
12|RUN|-|-
13|EXIT|-|TERM_MEMLIMIT: job killed after reaching LSF memory usage limit
"""
SGE_JOB = "<job_list><JB_job_number>{}</JB_job_number><JB_name>{}</JB_name><state>{}</state>"
SGE = "".join(
    SGE_JOB.format(*job) + "</job_list>"
    for job in [(11, "ours", "Eqw"), (12, "theirs", "r"), (13, "ours", "r")]
)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def make(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return make


def printing(text):
    return f"cat <<'END'\n{text}\nEND"


def test_pbs(command):
    command("qstat", printing(PBS) + "\nexit 35")
    reason = "Can Never Run: Insufficient amount of resource: ngpus (R: 9 A: 4 T: 4)"
    assert SYSTEMS["pbs"].states("ours") == {
        "11": JobState("pending", reason, is_hopeless=True),
        "13": JobState("running"),
    }


def test_lsf(command):
    command("bjobs", printing(LSF))
    states = SYSTEMS["lsf"].states("ours")
    assert [state.phase for state in states.values()] == ["pending", "running", "ended"]
    assert "GPU requirement" in states["11"].reason
    assert states["13"].reason.startswith("TERM_MEMLIMIT")
    command("bjobs", "echo 'Job <ours> is not found' >&2; exit 255")
    assert SYSTEMS["lsf"].states("ours") == {}


def test_sge(command):
    details = "echo 'error reason    1:  cannot open output file'"
    command("qstat", f'[ "$1" = -j ] && {details} && exit\n{printing(f"<jobs>{SGE}</jobs>")}')
    assert SYSTEMS["sge"].states("ours") == {
        "11": JobState("pending", "cannot open output file", is_hopeless=True),
        "13": JobState("running"),
    }


@pytest.mark.parametrize(
    ("provider", "answer"),
    [
        ("slurm", "Project 77 has 5 hours left\nSubmitted batch job 42"),
        ("pbs", "42.server1"),
        ("lsf", "Job <42> is submitted to queue <gpu2>."),
        ("sge", 'Your job 42 ("ours") has been submitted'),
    ],
)
def test_a_jobs_id_is_read_from_the_answer(command, tmp_path, provider, answer):
    command(SYSTEMS[provider].submit, printing(answer))
    (script := tmp_path / "job.sh").touch()
    jobs = Jobs(SYSTEMS[provider], "ours")
    jobs.submit(script, on_stdin=provider == "lsf")
    assert list(jobs.states) == ["42"]


def test_a_system_that_does_not_answer_has_not_ended_the_jobs(command):
    command("squeue", "echo 'Socket timed out' >&2; exit 1")
    jobs = Jobs(SYSTEMS["slurm"], "ours")
    jobs.states["42"] = JobState("running")
    jobs.refresh()
    assert jobs.in_phase("running") == ["42"]
    assert "exited with 1: Socket timed out" in jobs.trouble
