"""Figures are what Dask and the launchers would make of a file. The rest are null, and said."""

import pytest
from rich.console import Console

from joinbench.advisor.resources.nodes import Node
from joinbench.report.plan import print_plan
from tests.advisor.support import assert_finds, figures, jobqueue, script, serious

GIB = 2**30
WIDE = "-N 2; --ntasks-per-node=1; -c 16; --mem=64G"
WORKER = "dask worker tcp://head:8786"
SIZED = "--nthreads 2 --memory-limit 1GiB"


def screen(plan):
    with (console := Console(width=100)).capture() as captured:
        print_plan(console, plan)
    return captured.get()


@pytest.mark.parametrize(
    ("launcher", "workers"),
    [
        ("jsrun -n 24 -r 6 -a 1 -g 1", 24),
        ("jsrun -n4 -a1 -g6 -c42", 24),
        ("jsrun --rs_per_host=6 --gpu_per_rs=1", 24),
        ("jsrun --nrs ALL_HOSTS -g 2", 8),
    ],
)
def test_jsrun_uses_every_node(plan_of, launcher, workers):
    plan = plan_of(script("lsf", "-nnodes 4; -W 1:00", f"{launcher} dask-cuda-worker"))
    assert (figures(plan), serious(plan)) == ((4, workers, 1, None), [])


def test_more_resource_sets_than_the_nodes_hold(plan_of):
    plan = plan_of(script("lsf", "-nnodes 2", "jsrun -n 24 -r 6 -g 1 dask-cuda-worker"))
    assert_finds(plan, "error", "jsrun", "needs 4 nodes")


@pytest.mark.parametrize(
    ("system", "directives", "jobs"),
    [
        ("slurm", "--array=1-12", 12),
        ("slurm", "-a 0-10:5,20", 4),
        ("slurm", "--array=1-12%4", 4),
        ("pbs", "-J 1-12", 12),
        ("lsf", '-J "dask[1-12:2]"', 6),
        ("sge", "-t 1-12; -tc 3", 3),
    ],
)
def test_each_index_of_an_array_is_a_job(plan_of, system, directives, jobs):
    plan = plan_of(script(system, directives, f"{WORKER} --nworkers 2"))
    assert (plan.jobs, plan.workers, serious(plan)) == (jobs, 2 * jobs, [])
    assert f"{jobs} jobs of 1 node: {2 * jobs} workers" in screen(plan)


@pytest.mark.parametrize("directives", [WIDE, "-N 2; --exclusive; --mem=0", "-N 2; --mem=64G"])
def test_nworkers_auto_overrides_nthreads(plan_of, directives):
    text = script("slurm", directives, "srun dask worker --nworkers auto --nthreads 1")
    plan = plan_of(text, node=Node(16, 64 * GIB))
    assert figures(plan) == (2, 8, 4, 16 * GIB)
    assert_finds(plan, "warning", "dask worker", "auto overrides --nthreads 1")


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (f"srun {WORKER}", (2, 16, 64 * GIB)),
        (f"srun {WORKER} --nworkers -1", (32, 1, 4 * GIB)),
        (f"srun {WORKER} --nworkers=-9 --nthreads 0", (16, 2, 8 * GIB)),
        (f"srun {WORKER} --nworkers 2 --nthreads 2", (4, 2, 8 * GIB)),
        (f"srun {WORKER} --nworkers 4 --memory-limit 0.125 > log 2>&1", (8, 4, 8 * GIB)),
        (f"srun {WORKER} --nworkers 4 --memory-limit 4e9", (8, 4, 4 * 10**9)),
        (f"srun {WORKER} --no-nanny --nanny --nworkers 2", (4, 8, 32 * GIB)),
        (f"srun -c 4 {WORKER} --nworkers auto --memory-limit 1GiB", (8, 1, GIB)),
        (f'A="--nworkers 4 {SIZED}"\nsrun {WORKER} $A', (8, 2, GIB)),
        (f"srun conda run -n env {WORKER} {SIZED}", (2, 2, GIB)),
        (f"srun bash -c '{WORKER} {SIZED}'", (2, 2, GIB)),
        (f"srun {WORKER} {SIZED} &\nsrun {WORKER} {SIZED}\npkill -f dask-worker", (4, 2, GIB)),
        (f"until [ -f a ]; do sleep 1; done\nsrun {WORKER} {SIZED}", (2, 2, GIB)),
        (f"mpirun --map-by ppr:4:node {WORKER} {SIZED}", (8, 2, GIB)),
        ("CUDA_VISIBLE_DEVICES=0,1 srun dask cuda worker", (4, 1, 32 * GIB)),
    ],
)
def test_flags_mean_what_dask_makes_of_them(plan_of, commands, expected):
    plan = plan_of(script("slurm", WIDE, commands))
    assert (figures(plan)[1:], serious(plan)) == (expected, [])


@pytest.mark.parametrize(
    ("directives", "commands", "expected"),
    [
        (WIDE, f"srun {WORKER} --nworkers $N {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"srun {WORKER} --nthreads $(nproc)", (2, 2, None, None)),
        (WIDE, f"srun {WORKER} --memory-limit ${{M}}MB", (2, 2, 16, None)),
        (WIDE, f"srun {WORKER} --memory-limit 0", (2, 2, 16, None)),
        (WIDE, f"srun {WORKER} $OPTIONS", (2, None, None, None)),
        (WIDE, f"srun $OPTIONS {WORKER} {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"srun -n $((2 * 4)) {WORKER} {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"for h in $HOSTS; do ssh $h {WORKER} {SIZED} & done", (2, None, 2, GIB)),
        (WIDE, f"N=2\nif a; then N=4; fi\nsrun {WORKER} --nworkers $N {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"site-launcher --all {WORKER} {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"srun {WORKER} {SIZED}\nsrun {WORKER} {SIZED}", (2, None, 2, GIB)),
        (WIDE, f"srun {WORKER} {SIZED} &\nsrun {WORKER} --nthreads 4", (2, 4, None, None)),
        (WIDE, "srun ./start-workers.sh &\npython client.py", (2, None, None, None)),
        (WIDE, "srun dask cuda worker", (2, None, 1, None)),
        (WIDE, "mpirun -np 9 dask-mpi", (2, 8, None, None)),
        ("-N 2; --exclusive", f"srun {WORKER} --nworkers auto", (2, None, None, None)),
        ("-N 2-4; -c 2", f"srun {WORKER} {SIZED}", (None, None, 2, GIB)),
        ("-n 64", f"srun {WORKER} {SIZED}", (None, 64, 2, GIB)),
        ("-N 1; hetjob; -N 4", f"srun {WORKER} {SIZED}", (None, None, 2, GIB)),
        ("-N 2; -G 8; --ntasks-per-gpu=1", f"srun {WORKER} {SIZED}", (2, None, 2, GIB)),
    ],
)
def test_what_is_not_understood_is_null_and_said(plan_of, directives, commands, expected):
    plan = plan_of(script("slurm", directives, commands))
    assert (figures(plan), serious(plan)) == (expected, [])
    assert "left out" in " ".join(finding.message for finding in plan.findings)
    assert ("workers not known" in screen(plan)) == (plan.workers is None)


@pytest.mark.parametrize(
    ("system", "directives"),
    [
        ("slurm", "--nodes=$N"),
        ("slurm", "--array=1..9"),
        ("pbs", "-l select=$N:ncpus=4"),
        ("pbs", "-l select=1:ncpus=1+4:ncpus=32:mpiprocs=8"),
    ],
)
def test_a_directive_that_is_not_understood_gives_no_count(plan_of, system, directives):
    assert plan_of(script(system, directives)).workers is None


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--memory-limit None", "refuse --memory-limit None"),
        ("--memory-limit 4 GB", "follows no option"),
        ("--nworkers -17", "leaves none of 16 cores"),
        ("--nworkers 2 --no-nanny", "need a nanny"),
    ],
)
def test_flags_that_dask_refuses(plan_of, flags, phrase):
    plan = plan_of(script("slurm", WIDE, f"srun {WORKER} {flags}"))
    assert_finds(plan, "error", "dask worker", phrase)


def test_keywords_of_initialize_that_are_worked_out_in_python(plan_of, tmp_path):
    (tmp_path / "a.py").write_text(
        "import dask_mpi\ndask_mpi.initialize(nthreads=int(N), memory_limit='2GiB')\n"
    )
    plan = plan_of(script("slurm", WIDE, "mpirun -np 6 python a.py"))
    assert figures(plan) == (2, 4, None, 2 * GIB)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("worker-extra-args: [--nworkers, auto]", (1, 4, 4, 16 * GIB)),
        ("worker-extra-args: [--nworkers=-1, --nthreads=0]", (1, 16, 1, 16 * GIB)),
        ("worker-extra-args: [--memory-limit, 0.5]", (1, 1, 16, 8 * GIB)),
        ("worker-extra-args: [--nworkers, $N]", (1, None, 16, 16 * GIB)),
        ("job-extra-directives: [--array=1-4]", (1, None, 16, 16 * GIB)),
        ("worker-command: dask_cuda.cli", (1, None, 16, 16 * GIB)),
    ],
)
def test_a_jobs_own_flags_mean_the_same(plan_of, lines, expected):
    plan = plan_of(jobqueue("slurm", f"cores: 16; processes: 1; memory: 16GiB; {lines}"))
    assert figures(plan) == expected
    assert serious(plan)


def test_a_provider_in_upper_case_is_read(plan_of):
    plan = plan_of("cluster: {provider: SLURM, workers: 3}")
    assert (plan.system, figures(plan), serious(plan)) == ("slurm", (3, 3, 1, 2 * GIB), [])


@pytest.mark.parametrize(
    "text",
    [
        "cluster: {provider: slrum}",
        "cluster: {provder: slurm}",
        "Cluster: {provider: slurm}",
        "provider: slurm\nname: a",
    ],
)
def test_a_provider_that_is_not_understood_is_not_planned_as_local(plan_of, text):
    plan = plan_of(text)
    assert (plan.system, figures(plan), len(serious(plan))) == (None, (None,) * 4, 1)
    assert screen(plan).startswith("joinbench spec\n")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("workers: many", (None, None, None, None)),
        ("provider: mpi", (0, None, 1, None)),
        ("address: 'tcp://h:1', workers: 4", (0, None, None, None)),
        ("wokers: 8", (None, None, None, None)),
        ("workers: 3, memory_limit: lots", (0, 3, 1, None)),
        ("provider: slurm, jobqueue: {cores: many}", (None, None, None, None)),
    ],
)
def test_a_default_does_not_stand_in_for_what_a_spec_does_not_settle(plan_of, keys, expected):
    assert figures(plan_of(f"cluster: {{device: cpu, {keys}}}")) == expected
