"""A launcher that asks for more than its job has."""

import pytest

from joinbench.advisor.resources.nodes import Node
from tests.advisor.support import script

GIB = 2**30
NODE = Node(cores=42, memory_bytes=64 * GIB, gpus=6)
TWO = "-N 2; --ntasks-per-node=4; -c 2; --mem=16G; --gres=gpu:2"
CHUNKS = "-l select=2:ncpus=8:mpiprocs=4:mem=16gb"
WORKER = "dask worker tcp://head:8786"


def excesses(plan):
    return [(f.severity, f.message) for f in plan.findings if "and the job has" in f.message]


@pytest.mark.parametrize(
    ("system", "directives", "launcher", "severity", "said"),
    [
        ("slurm", "--ntasks 20", "srun --ntasks=40", "error", "40 tasks, and the job has 20"),
        ("slurm", "-N 2; -n 5", "srun -n6", "error", "6 tasks, and the job has 5"),
        ("slurm", "-n 20", "srun -c 2", "error", "40 cores for 20 tasks"),
        ("slurm", "-n 20", "srun -n 40 --overcommit", "note", "compete"),
        ("slurm", "-n 20", "srun -N 30", "error", "30 nodes, and the job has at most 20"),
        ("slurm", "-t 10", "srun -n 4", "warning", "4 tasks, and the job has 1, by default"),
        ("slurm", "-N 2; -n 2", "srun -N 4", "error", "4 nodes"),
        ("slurm", "-N 2; --exclusive", "srun -n 85", "error", "the job has 84"),
        ("slurm", TWO, "srun -n 16", "warning", "16 tasks, and the job has 8"),
        ("slurm", TWO, "srun --ntasks-per-node=9", "error", "18 tasks"),
        ("slurm", TWO, "srun -N1 -n1 -c 9", "error", "9 cores for 1 task on a node"),
        ("slurm", TWO, "srun --mem=17G", "error", "17 GiB on a node, and the job has 16 GiB"),
        ("slurm", TWO, "srun --mem-per-cpu 3072", "error", "24 GiB on a node"),
        ("slurm", "-n 4; --mem-per-cpu=1G", "srun --mem-per-cpu=2G", "error", "8 GiB, and"),
        ("slurm", TWO, "srun --gres=gpu:a100:4", "error", "4 GPUs on a node, and the job has 2"),
        ("slurm", TWO, "srun --gpus-per-task=1", "error", "4 GPUs on a node"),
        ("slurm", TWO, "srun -G 5", "error", "5 GPUs, and the job has 4"),
        ("slurm", "-n 4; -G 2", "srun --gpus-per-task 1", "error", "4 GPUs, and the job has 2"),
        ("slurm", "-n 4", "srun --gres gpu", "error", "1 GPU on a node, and the job has none"),
        ("slurm", "-n 20", "mpirun -np 40", "warning", "40 tasks, and the job has 20"),
        ("slurm", "-N 2; -n 20", "ibrun -n 40", "error", "40 tasks"),
        ("pbs", CHUNKS, "mpiexec -n 17", "warning", "17 tasks, and the job has 16"),
        ("pbs", CHUNKS, "mpirun -np 9", "note", "9 tasks, and the job has 8"),
        ("pbs", CHUNKS, "mpirun --map-by ppr:4:node:PE=4", "warning", "32 cores for 8 tasks"),
        ("pbs", CHUNKS, "mpirun -np 6 -npernode 2", "error", "3 nodes"),
        ("pbs", "-l nodes=2:ppn=4", "mpiexec -ppn 8", "warning", "16 tasks"),
        ("pbs", CHUNKS, "aprun -n 4 -d 8", "error", "32 cores"),
        ("pbs", CHUNKS, "aprun -n 3 -N 1", "error", "3 nodes"),
        ("pbs", CHUNKS, "aprun -n 4 -m 9G", "error", "18 GiB on a node"),
        ("lsf", "-n 20", "mpirun -np 40", "warning", "40 tasks"),
        ("lsf", "-nnodes 2", "jsrun -n 14 -g 1", "error", "7 GPUs on a node"),
        ("lsf", "-nnodes 2", "jsrun -r 6 -c 8", "error", "96 cores"),
        ("lsf", "-nnodes 2", "jsrun -r 2 -m 40000", "error", "and the job has 64 GiB"),
        ("sge", "-pe mpi 20", "mpirun -np 40", "warning", "40 tasks"),
    ],
)
def test_more_than_the_job_has(plan_of, system, directives, launcher, severity, said):
    plan = plan_of(script(system, directives, f"{launcher} {WORKER}"), node=NODE)
    [(found, message)] = excesses(plan)
    assert (found, said in message) == (severity, True), message
    assert (plan.workers is None) == (severity == "error")


@pytest.mark.parametrize(
    ("system", "directives", "command"),
    [
        ("slurm", "--ntasks 20", f"srun --ntasks=20 {WORKER}"),
        ("slurm", "-n 20; -c 2", f"srun -n 40 -c 1 {WORKER}"),
        ("slurm", "-n 20", "srun ./start.sh -n 500"),
        ("slurm", "-n 20", f"srun -n $N --mem=$M --gres=gpu:$G {WORKER}"),
        ("slurm", "-N 2", f"srun -n 500 {WORKER}"),
        ("slurm", "-N 2; -n 2; --exclusive", f"srun -n 64 --gres=gpu:4 {WORKER}"),
        ("slurm", "-N 2-4; --ntasks-per-node=1", f"srun -N 4 -n 4 {WORKER}"),
        ("slurm", "-n 4; --gres=gpu:1", f"srun -G 4 {WORKER}"),
        ("slurm", "-N 1; --gpus-per-socket=1", f"srun -G 2 {WORKER}"),
        ("slurm", TWO, f"srun --mem=16G -c 2 --gres=gpu:2 -G 4 {WORKER}"),
        ("slurm", TWO, f"srun --mem=0 --gres=none {WORKER}"),
        ("pbs", "-l select=2:ncpus=8", f"mpiexec -n 16 -ppn 8 {WORKER}"),
        ("lsf", "-nnodes 2", f"jsrun -n 12 -g 1 -c 7 {WORKER}"),
        ("sge", "-pe mpi 4-40", f"mpirun -np 40 {WORKER}"),
    ],
)
def test_what_fits_or_may_fit_is_no_finding(plan_of, system, directives, command):
    assert excesses(plan_of(script(system, directives, command))) == []


def test_whole_nodes_may_be_the_largest_of_the_partition(plan_of, install):
    install("sinfo", "all*|16|64000|(null)|4|infinite\nall*|64|64000|(null)|4|infinite")
    for tasks, is_refused in ((64, False), (65, True)):
        plan = plan_of(script("slurm", "-N 1; --exclusive", f"srun -n {tasks} {WORKER}"))
        assert bool(excesses(plan)) == is_refused


def test_nothing_is_worked_out_from_a_count_of_gpus_that_is_unknown(plan_of):
    plan = plan_of(script("slurm", "-N 1; --gpus-per-socket=2; --mem-per-gpu=8G", WORKER))
    assert (plan.gpus_per_job, plan.memory_per_job_bytes) == (None, None)


@pytest.mark.parametrize(
    ("tasks", "flag", "workers"), [(15, "", None), (10, "", 20), (15, "--overlap", 30)]
)
def test_steps_that_run_side_by_side_share_the_jobs_cores(plan_of, tasks, flag, workers):
    step = f"srun -n {tasks} {flag} {WORKER} &\n"
    plan = plan_of(script("slurm", "-n 20", f"{step * 2}wait"))
    said = [message for _, message in excesses(plan)]
    assert (plan.workers, len(said)) == (workers, int(workers is None))
    assert all("Lines 3, 4 need 30 cores at once, and the job has 20" in each for each in said)
