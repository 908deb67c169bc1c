"""Batch scripts."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from joinbench.advisor.resources.nodes import Node
from tests.advisor.support import PREFIXES, assert_finds, figures, script, serious

GIB = 2**30
TWO_NODES = "-N 2; --ntasks-per-node=4; -c 2; --mem=16G; -t 1:00:00"
INITIALIZE = "from dask_mpi import initialize\ninitialize()\n"


@pytest.mark.parametrize(
    ("system", "directives", "expected"),
    [
        ("slurm", TWO_NODES, (2, 8, 2, 4 * GIB)),
        ("slurm", "--nodes 2 --ntasks 8 -c2 # why; --mem-per-cpu=2048", (2, 8, 2, 4 * GIB)),
        (
            "slurm",
            "--ntasks=8; --tasks-per-node=4; --cpus-per-t=2; --mem='16gb'",
            (2, 8, 2, 4 * GIB),
        ),
        ("slurm", "-n 1; -c 8; --mem=16G", (1, 1, 8, 16 * GIB)),
        ("slurm", "-c 8; --mem=16G", (1, 4, 2, 4 * GIB)),
        (
            "slurm",
            "-n 2; --gpus-per-task=1; --cpus-per-gpu=3; --mem-per-gpu=8G",
            (1, 2, 3, 8 * GIB),
        ),
        ("slurm", "-N 3", (3, 3, 1, None)),
        ("pbs", "-l select=2:ncpus=8:mpiprocs=4:mem=16gb; -l walltime=1:00:00", (2, 8, 2, 4 * GIB)),
        ("pbs", "-l nodes=2:ppn=4,mem=32gb,walltime=1:00:00", (2, 8, 1, 4 * GIB)),
        ("pbs", "-lnodes=2:ppn=4 -l pmem=4gb", (2, 8, 1, 4 * GIB)),
        ("lsf", '-n 8; -R "span[ptile=4]"; -M 16GB; -W 1:00', (2, 8, 1, 4 * GIB)),
        ("lsf", '-n 4 -R "rusage[mem=16384] span[hosts=1]"', (1, 4, 1, 4 * GIB)),
        ("sge", "-pe smp 4; -l h_vmem=4G,h_rt=1:00:00", (1, 4, 1, 4 * GIB)),
    ],
)
def test_figures_are_those_of_the_equivalent_settings(plan_of, system, directives, expected):
    plan = plan_of(script(system, directives))
    assert (plan.system, figures(plan)) == (system, expected)
    assert not [finding for finding in plan.findings if finding.severity == "error"]
    if plan.memory_per_worker_bytes:
        equivalent = plan_of(plan.yaml, workers=plan.workers)
        assert (figures(equivalent), serious(equivalent)) == (expected, [])


def test_workers_flag_scales_the_equivalent(plan_of):
    assert figures(plan_of(script("slurm", TWO_NODES), workers=9)) == (3, 12, 2, 4 * GIB)


def test_a_nodes_shape_settles_what_the_script_leaves_open(plan_of):
    node = Node(16, 64 * GIB)
    assert figures(plan_of(script("slurm", "--exclusive; --mem=0"), node=node)) == (
        1,
        4,
        4,
        16 * GIB,
    )
    spread = plan_of(script("slurm", "-n 32; -c 2; --mem-per-cpu=1G"), node=node)
    assert figures(spread) == (4, 32, 2, 2 * GIB)


@pytest.mark.parametrize(
    ("commands", "workers"),
    [
        ("mpirun -np 5 dask-mpi --scheduler-file s.json", 4),
        ("mpirun -np 5 python work.py", 3),
        ("mpirun -np 5 \\\n  --bind-to none \\\n  python -u work.py > log 2>&1", 3),
        ("N=5\ntime mpiexec -n ${N} $CONDA_PREFIX/bin/python3.12 work.py", 3),
        ('RUN="srun -n5"\n$RUN python -m dask_mpi.cli', 4),
        ("mpirun -np 5 python -c 'import dask_mpi\ndask_mpi.initialize()'", 3),
        (f"mpirun -np 5 python - <<EOF\n{INITIALIZE}EOF", 3),
        ("mpirun -np $SLURM_NTASKS dask-mpi --no-scheduler", 8),
        ("mpirun -np 1 dask-mpi --inclusive-workers", 1),
        ("srun dask-mpi & sleep 5; python -c 'print(1)'", 7),
        ("# mpirun -np 1 dask-mpi\necho mpirun -np 1 dask-mpi\nsrun ./work.py", 6),
        ("dask scheduler &\nsrun dask worker tcp://head:8786 --nthreads 2", 8),
        ("srun -N 2 -n 2 dask worker tcp://head:8786 --nworkers 2", 4),
    ],
)
def test_ranks_that_are_workers(plan_of, tmp_path, commands, workers):
    (tmp_path / "work.py").write_text(INITIALIZE)
    plan = plan_of(script("slurm", TWO_NODES, commands))
    assert (plan.workers, serious(plan)) == (workers, [])


@pytest.mark.parametrize(
    "case",
    [
        (TWO_NODES, "mpirun -np 1 dask-mpi", "error", "mpirun", "scheduler takes the only rank"),
        ("-n 1", "srun dask-mpi", "error", "srun", "only rank"),
        (TWO_NODES, "dask-mpi", "error", "dask-mpi", "only rank"),
        (TWO_NODES, "mpirun -np 2 python mpi.py", "error", "mpirun", "client", "at least 3"),
        (TWO_NODES, "srun python work.py", "warning", "srun", "work.py 8 times"),
        (TWO_NODES, "mpirun python absent.py", "warning", "mpirun", "8 times", "not be read"),
        (TWO_NODES, "srun -n 2 conda run python work.py", "warning", "srun", "2 times"),
        (TWO_NODES, "python work.py", "warning", "--nodes", "idle"),
        ("--array=1-9", "python work.py", "warning", "--array", "same work"),
        (TWO_NODES, "mpirun -np $(wc -l <hosts) dask-mpi", "note", "mpirun", "only when it runs"),
        (TWO_NODES, "srun dask worker a --memory-limit 16GB", "warning", "--memory-limit"),
        (TWO_NODES, "srun dask worker a --nthreads 8", "warning", "--nthreads", "32"),
        (TWO_NODES, "srun dask worker a --nprocs 2", "error", "dask worker", "--nworkers"),
        (TWO_NODES, "srun dask worker a --lifetime 2h", "warning", "--lifetime", "60 minutes"),
        (TWO_NODES, "srun dask-mpi --local-directory $HOME/a", "warning", "--local-directory"),
        ("-c 2", "module load python\n#SBATCH --mem=4G", "warning", "--mem", "line 3"),
        ("-c 2", "  #SBATCH --mem=4G", "warning", "--mem", "indented"),
        ("--mem=4G; --mem-per-cpu=1G", "", "error", "--mem-per-cpu", "--mem=4G"),
        ("-t 10; --time=20", "", "warning", "--time", "conflicts"),
        ("-N 4; -n 2", "", "warning", "--nodes", "gives 2"),
        ("--mem=1.5G", "", "error", "--mem", "whole number"),
        ("--mem=$MEM", "", "error", "--mem", "variable"),
        ("--mem = 4G", "", "error", "--mem", "spaces"),
        ("--mem 4 G", "", "error", "#SBATCH", "G belongs to no option"),
        ("--mem=64", "", "warning", "--mem", "MB"),
        ("--time=2h", "", "error", "--time", "02:00:00"),
        ("--cpus-per-tasks=2", "", "error", "--cpus-per-tasks", "--cpus-per-task?"),
        ("--memory=2G", "", "error", "--memory", "--mem?"),
        ("\N{EN DASH}N 2", "", "error", "#SBATCH", "hyphen"),
        ("--site-plugin=a", "", "note", "--site-plugin", "does not know"),
        ("-c 1024", "", "warning", "--cpus-per-task", "total"),
    ],
    ids=lambda case: f"{case[0]} {case[1]}",
)
def test_fault_is_found_with_its_remedy(plan_of, tmp_path, case):
    (tmp_path / "mpi.py").write_text(INITIALIZE)
    (tmp_path / "work.py").write_text("# not dask_mpi.initialize()\nClient()\n")
    assert_finds(plan_of(script("slurm", *case[:2])), *case[2:])


@pytest.mark.parametrize(
    ("directives", "commands"),
    [
        ("-n 1; -c 8; --mem=16G", "srun python work.py"),
        ("-n 8; -N 1", "srun -n 1 python work.py"),
        ("-n 8; -N 1", "srun python ranked.py"),
        ("--array=1-9", "python work.py $SLURM_ARRAY_TASK_ID"),
        ("-n 512", "echo \"it's python\" # don't\nsrun hostname"),
    ],
)
def test_sound_script_gets_notes_at_most(plan_of, tmp_path, directives, commands):
    (tmp_path / "ranked.py").write_text("from mpi4py import MPI\n")
    assert serious(plan_of(script("slurm", directives, commands))) == []


def test_an_lsf_conf_that_dask_jobqueue_misreads_gives_no_unit(plan_of, tmp_path):
    (tmp_path / "lsf.conf").write_text('LSF_UNIT_FOR_LIMITS="MB"\n')
    assert_finds(plan_of(script("lsf", "-M 4000")), "note", "-M", "write the unit")


def test_memory_beyond_any_machine(plan_of):
    plan = plan_of(script("slurm", "-n 1; -c 100; --mem-per-cpu=999999T"))
    assert_finds(plan, "warning", "--mem-per-cpu", "total")


def test_lsf_takes_no_seconds(plan_of):
    assert_finds(plan_of(script("lsf", "-W 03:00:00")), "error", "-W", "'03:00'")


@pytest.mark.parametrize(
    ("saved", "setting"),
    [
        (lambda text: text.replace("\n", "\r\n").encode(), "line endings"),
        (lambda text: text.encode("utf-8-sig"), "#!"),
        (lambda text: f"\n{text}".encode(), "#!"),
    ],
)
def test_what_sbatch_cannot_read_gives_the_same_figures_and_an_error(plan_of, saved, setting):
    text = script("slurm", TWO_NODES, "mpirun -np 5 \\\n dask-mpi")
    plan = plan_of(saved(text))
    assert figures(plan) == figures(plan_of(text))
    assert_finds(plan, "error", setting)


WORDS = st.sampled_from(
    [
        *(
            "-n",
            "-N",
            "-l",
            "-R",
            "-pe",
            "-M",
            "-W",
            "-t",
            "-c",
            "--",
            "-",
            "=",
            "0",
            "3",
            "'",
            '"',
        ),
        *("select=0", "select=:", "nodes=2:ppn=x", "span[ptile=0]", "--gres=gpu:", "--mem=0", "\\"),
        *("srun", "mpirun", "-np", "python", "dask-mpi", "dask worker", "--nworkers", "<<A", "$("),
        *("cd", "export", "A=$A$A", "$A", ";", "\n", "--nthreads", "--memory-limit", "x.py", "-m"),
    ]
)
LINES = st.lists(WORDS, max_size=6).map(" ".join)


@settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(system=st.sampled_from(sorted(PREFIXES)), directives=LINES, commands=LINES)
def test_no_script_ends_in_a_traceback(plan_of, system, directives, commands):
    plan = plan_of(script(system, directives, commands))
    why = [f for f in plan.findings if f.severity == "error" or "left out" in f.message]
    assert plan.workers or why


@pytest.mark.parametrize(("asked", "workers"), [("0.5", 2), ("1", None)])
def test_away_from_grid_engine_only_a_fraction_tells_a_jobs_gpus(plan_of, asked, workers):
    plan = plan_of(script("sge", f"-pe smp 4; -l gpu={asked}", "dask-cuda-worker"))
    assert plan.workers == workers
