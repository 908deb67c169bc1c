"""An environment for a local cluster: this one, with some packages in other versions."""

import site
import subprocess
import sys
import sysconfig
import venv
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from joinbench.common.deadline import Deadline
from joinbench.common.errors import BadInput
from joinbench.common.secrets import without_secrets

_FOLLOWERS = ("distributed", "numba", "prefect_dask")
"""Named beside the user's, so that pip finds versions of these that go with them."""
_installed: set[tuple[str, ...]] = set()


def python_with(requirements: tuple[str, ...], deadline: Deadline) -> Path:
    """The environment lasts as long as this process, so a sweep makes each only once."""
    folder = _folder(requirements).name
    python = Path(folder, "bin", "python")
    if requirements not in _installed:
        venv.create(folder, symlinks=True, clear=True)
        installed = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
        places = [place for place in sys.path if place in (*site.getsitepackages(), site.USER_SITE)]
        lines = (f"import site; site.addsitedir({place!r})\n" for place in places)
        (installed / "joinbench.pth").write_text("".join(lines))
        _install(python, requirements, deadline)
        _installed.add(requirements)
    return python


@cache
def _folder(requirements: tuple[str, ...]) -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="joinbench-packages-")


def _install(python: Path, requirements: tuple[str, ...], deadline: Deadline) -> None:
    """pip takes what this environment has as given, and changes nothing outside the new one."""
    command = [str(python), "-P", "-m", "pip", "install", "--quiet", "--no-input"]
    command += ["--disable-pip-version-check", *requirements, *filter(find_spec, _FOLLOWERS)]
    try:
        ended = subprocess.run(
            command, capture_output=True, text=True, timeout=deadline.remaining_s, check=False
        )
    except subprocess.TimeoutExpired:
        raise deadline.passed("pip had not installed cluster.packages") from None
    if ended.returncode:
        errors = [line for line in ended.stderr.splitlines() if line.startswith("ERROR: ")]
        said = " ".join(line.removeprefix("ERROR: ")[:200] for line in errors[-2:]) or ended.stderr
        raise BadInput(f"cluster.packages: pip could not install them: {without_secrets(said)}")
