"""Gather the wheels that `check.py` needs on an offline machine that has Python and CuPy.

Needs only the standard library and pip. What its checks never use, such as DuckDB, is left out.
So are the largest packages, which such a machine usually has, unless --has names others or none.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
WHEELS = ROOT / "build/gpu-wheels"
_FOR_TESTS = ["hypothesis", "pytest", "pytest-timeout", "pytest-xdist"]
_UNUSED = ("duckdb", "pip", "plotly", "polars", "tpchgen")
USUALLY_THERE = ["llvmlite", "numba", "numpy", "pandas", "pyarrow", "scipy"]


def normalised(name):
    return re.sub(r"[-_.]+", "_", name).lower()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default="3.12", help="the other machine's")
    parser.add_argument("--machine", default="x86_64", help="or aarch64")
    parser.add_argument(
        "--has", nargs="*", default=USUALLY_THERE, metavar="PACKAGE", help="leave these out"
    )
    parser.add_argument("--wheels", type=Path, default=WHEELS, metavar="FOLDER")
    options = parser.parse_args()

    listing, header = options.wheels / "requirements.txt", "# For make gpu-check\n"
    if listing.exists() and listing.read_text().startswith(header):
        for wheel in options.wheels.glob("*.whl"):
            wheel.unlink()
    elif options.wheels.exists() and any(options.wheels.iterdir()):
        raise SystemExit(f"{options.wheels} holds other files. Name an empty or a new folder.")
    options.wheels.mkdir(parents=True, exist_ok=True)
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    needed = [each for each in needed if not each.startswith(_UNUSED)] + _FOR_TESTS
    listing.write_text(header + "\n".join(needed) + "\n")

    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # pip does not take a tag to stand for the older ones too.
    glibcs = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 32))]
    target = [f"--platform={glibc}_{options.machine}" for glibc in glibcs]
    target += ["--only-binary=:all:", "--python-version", options.python]
    pinned = ["-c", ROOT / "constraints.txt", "-r", listing, "pip"]
    for arguments in (
        ["download", "--dest", options.wheels, *target, *pinned],
        ["wheel", "--no-deps", "--wheel-dir", options.wheels, ROOT],
    ):
        if subprocess.run([*pip, *arguments], check=False).returncode:
            raise SystemExit("pip could not gather the wheels, and says why above.")

    present = set(map(normalised, options.has))
    for wheel in options.wheels.glob("*.whl"):
        if normalised(wheel.name.split("-")[0]) in present:
            wheel.unlink()
    sizes = [wheel.stat().st_size for wheel in options.wheels.glob("*.whl")]
    print(f"{len(sizes)} wheels, {sum(sizes) / 2**20:.0f} MiB, for Python {options.python}.")
    if options.has:
        print(f"That machine must have: {', '.join(options.has)}.")
    print(f"Copy this clone, with {options.wheels}, to the GPU machine. There: make gpu-check")


if __name__ == "__main__":
    main()
