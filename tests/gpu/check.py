"""Prove the GPU code on this machine, with no network, and write what was found to one file.

Run it with a Python that has CuPy. It needs only the standard library, and installs what that
Python lacks into an environment of its own. A step that fails does not stop the others.
"""

import argparse
import json
import os
import platform
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.gpu.cluster import ROOT
from tests.gpu.gather_wheels import WHEELS

BUDGET_S = 540
_COLD_CACHE_S = 90
"""Any step may be the first to need CuPy's own kernels. Compiling them takes about half this."""
_KEPT_CHARACTERS = 3000


def lend(folders, environment):
    """Lets a new environment use the packages in these folders, after its own.

    --system-site-packages would miss CuPy if this Python is itself a virtual environment.
    """
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    lines = (f"import site; site.addsitedir({str(folder)!r})\n" for folder in folders)
    (packages / "parent.pth").write_text("".join(lines))
    # CuPy looks for NVIDIA's compiler and headers only in the environment's own folder.
    (packages / "nvidia").mkdir()
    for folder in folders:
        for library in Path(folder).glob("nvidia/*/"):
            with suppress(FileExistsError):
                (packages / "nvidia" / library.name).symlink_to(library)


class Check:
    def __init__(self, scratch, budget_s):
        self.scratch, self.python = scratch, scratch / "env/bin/python"
        self.steps, self._end = {}, time.monotonic() + budget_s
        self._patience = budget_s / BUDGET_S
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_", "JOINBENCH_"))
        }
        # The clone's source comes first, so that the wheels need not be gathered after an edit.
        path = [str(ROOT / "src"), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        self._env = inherited | {
            "PYTHONPATH": os.pathsep.join(path),
            "JOINBENCH_HOME": str(scratch / "home"),
            "PREFECT_HOME": str(scratch / "prefect"),
            "DO_NOT_TRACK": "1",
        }

    def step(self, name, most_s, *command, report=None):
        """Gives whether it passed. `report` is a JSON file that the command writes."""
        start, log = time.monotonic(), self.scratch / "log"
        if (limit_s := min(most_s * self._patience, self._end - start)) <= 0:
            return self.skip(name, "no time was left", "failed")
        with log.open("w") as output:
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=self._env,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                outcome = "failed" if process.wait(limit_s) else "passed"
            except subprocess.TimeoutExpired:
                outcome = f"stopped after {limit_s:.0f} s"
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        text = log.read_text(errors="replace").strip()
        found = {"outcome": outcome, "seconds": round(time.monotonic() - start, 1)}
        found["output"] = text[-_KEPT_CHARACTERS:]
        if report and report.exists():
            found["report"] = json.loads(report.read_text())
        self.steps[name] = found
        print(f"{name}: {outcome}, {found['seconds']:.0f} s", flush=True)
        if outcome != "passed" or name == "benchmark":
            print(*(f"    {line}" for line in text.splitlines()[-25:]), sep="\n", flush=True)
        return outcome == "passed"

    def skip(self, name, why, outcome="skipped"):
        self.steps[name] = {"outcome": outcome, "output": why}
        print(f"{name}: {outcome}, because {why}", flush=True)
        return False

    def install(self, wheels):
        venv.create(self.scratch / "env", symlinks=True)
        folders = [*site.getsitepackages(), *[site.USER_SITE] * bool(site.ENABLE_USER_SITE)]
        lend(folders, self.scratch / "env")
        pip = [self.python, next(wheels.glob("pip-*.whl")) / "pip", "--isolated", "install"]
        pip += ["--quiet", "--no-compile", "--no-index", "--disable-pip-version-check"]
        wanted = ["--find-links", wheels, "-r", wheels / "requirements.txt"]
        own_wheel = ["--no-deps", "--ignore-installed", next(wheels.glob("joinbench-*.whl"))]
        return self.step("install", 150, *pip, *wanted) and self.step(
            "install joinbench", 30, *pip, *own_wheel
        )

    def on_gpu(self, name, most_s, module, *arguments, before=()):
        report = self.scratch / f"{len(self.steps)}.json"
        command = *before, self.python, "-m", module, *arguments, "--json", report
        return self.step(name, most_s + _COLD_CACHE_S, *command, report=report)


def run_all(check, options):
    if not check.install(options.wheels):
        return (
            "The wheels could not be installed. Gather them again, with this machine's --python, "
            "and with --has naming only packages that it has."
        )
    if not check.on_gpu("find the GPU", 60, "tests.gpu.steps", "probe"):
        return "No usable GPU was found, so nothing else was run."
    rows = ["--rows", options.rows] if options.rows else []
    check.on_gpu("the card's size", 30, "tests.gpu.steps", "size")
    check.on_gpu("benchmark", 100, "benchmarks.gpu", *rows)
    check.on_gpu("whole run", 100, "tests.gpu.steps", "run", *rows)
    check.on_gpu("two workers on one card", 80, "tests.gpu.steps", "two-workers", *rows)
    check.on_gpu("join by P2P", 50, "tests.gpu.steps", "p2p", *rows)
    check.on_gpu("joins that spill", 50, "tests.gpu.steps", "spill", *rows)
    check.on_gpu("acceptance", 60, "tests.gpu.steps", "accept", *rows)
    sanitizer = shutil.which("compute-sanitizer")
    for tool in ("memcheck", "racecheck"):
        if sanitizer:
            before = sanitizer, "--tool", tool, "--error-exitcode", "1"
            check.on_gpu(tool, 50, "tests.gpu.steps", "joins", before=before)
        else:
            check.skip(tool, "compute-sanitizer is not on the PATH")
    processes = str(min(os.cpu_count() or 1, 8))
    pytest = "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider", "-n", processes
    chosen = "-m", "gpu and not slow", "--dist", "loadgroup", "tests/gpu", "tests/accelerator"
    # They need Polars, which is too large to carry, and use no GPU.
    skipped = "--ignore", "tests/accelerator/query"
    check.step("kernel tests", BUDGET_S, check.python, *pytest, *chosen, *skipped)

    if failed := [
        n for n, step in check.steps.items() if step["outcome"] not in ("passed", "skipped")
    ]:
        return f"These did not pass: {', '.join(failed)}."
    if check.steps["find the GPU"]["report"]["device"] != "gpu":
        return "Every step passed, but CPUs executed the kernels, so this proves nothing of a GPU."
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wheels", type=Path, default=WHEELS, metavar="FOLDER")
    parser.add_argument("--out", type=Path, default=ROOT / "build/gpu-check.json", metavar="FILE")
    parser.add_argument("--rows", help="of the benchmark and the runs, in place of their own sizes")
    parser.add_argument(
        "--budget", type=float, default=BUDGET_S, metavar="SECONDS", help="each step has a share"
    )
    options = parser.parse_args()
    options.wheels = options.wheels.resolve()
    if not all(any(options.wheels.glob(f"{name}-*.whl")) for name in ("pip", "joinbench")):
        raise SystemExit(f"{options.wheels} lacks the wheels. Run make gpu-wheels, with a network.")
    options.out.parent.mkdir(parents=True, exist_ok=True)

    with TemporaryDirectory(prefix="joinbench-gpu-check-") as scratch:
        check, fault = Check(Path(scratch), options.budget), "The check was interrupted."
        try:
            fault = run_all(check, options)
        finally:
            verdict = fault or "Every step passed."
            found = {"passed": not fault, "verdict": verdict, "date": time.strftime("%Y-%m-%d")}
            found |= {"system": platform.platform(), "python": platform.python_version()}
            options.out.write_text(json.dumps(found | {"steps": check.steps}, indent=1) + "\n")
    print(f"{verdict} The results are in {options.out}.")
    sys.exit(bool(fault))


if __name__ == "__main__":
    main()
