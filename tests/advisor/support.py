"""Small files for `plan`, and ways to look at its answer."""

PREFIXES = {"slurm": "#SBATCH", "pbs": "#PBS", "lsf": "#BSUB", "sge": "#$"}


def jobqueue(system, lines=""):
    """`lines` are parted by semicolons. Cores and memory are filled in unless they name them."""
    given = [line.strip() for line in lines.split(";") if line.strip()]
    named = {line.partition(":")[0] for line in given}
    size = [
        f"{key}: {value}" for key, value in (("cores", 8), ("memory", "32GB")) if key not in named
    ]
    return f"jobqueue:\n  {system}:\n" + "".join(f"    {line}\n" for line in size + given)


def script(system, directives, commands="python work.py"):
    header = "".join(f"{PREFIXES[system]} {line.strip()}\n" for line in directives.split(";"))
    return f"#!/bin/bash\n{header}{commands}\n"


def figures(plan):
    return plan.jobs, plan.workers, plan.threads_per_worker, plan.memory_per_worker_bytes


def serious(plan):
    return [finding for finding in plan.findings if finding.severity != "note"]


def assert_finds(plan, severity, setting, *phrases):
    """And nothing worse."""
    assert any(
        (finding.severity, finding.setting) == (severity, setting)
        and all(phrase in finding.message for phrase in phrases)
        for finding in plan.findings
    ), plan.findings
    order = ["note", "warning", "error"]
    assert max(order.index(f.severity) for f in plan.findings) == order.index(severity), (
        plan.findings
    )
