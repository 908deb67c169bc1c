"""A job's source: found beside the flow, which never runs it, and imported on the cluster."""

import ast
import importlib
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from importlib.util import decode_source
from pathlib import Path
from traceback import FrameSummary, extract_stack, extract_tb, format_exception_only, format_list
from typing import TYPE_CHECKING, Any

from joinbench.common.errors import BadInput
from joinbench.common.words import size
from joinbench.workloads.custom.unseen import Unseen, imported, unseen_in

if TYPE_CHECKING:
    from distributed import Client

MOST_BYTES = 16 * 2**20
_KEY = "workload.custom.entrypoint"
_FOLDER = "joinbench-job-"
OUR_PACKAGES = ("joinbench", "joinbench_accelerator")
_PLUMBING = (*OUR_PACKAGES, "dask", "distributed", "tornado", "importlib", "contextlib", "asyncio")


@dataclass(frozen=True)
class Code:
    module: str
    function: str
    root: Path
    sources: Mapping[str, bytes]
    """By their paths below `root`. There are none for a module that the cluster has."""
    unseen: Unseen
    script: str | None = None
    """The one of them that is imported as `module`, since its own name may be any library's."""

    @property
    def checksum(self) -> str | None:
        return _digest(sorted(self.sources.items())) if self.sources else None

    def upload(self, client: "Client", prefix: str) -> None:
        # Here, so that a recorder reads code without the time that it takes to load distributed.
        from joinbench.workloads.custom.plugins import JobOnScheduler, JobOnWorker

        files = {self._uploaded_as(name): text for name, text in self.sources.items()}
        client.register_plugin(JobOnScheduler(files, _FOLDER), name=f"{prefix}-job")
        client.register_plugin(JobOnWorker(files, _FOLDER), name=f"{prefix}-job")

    def load(self) -> Callable[..., Any]:
        try:
            module = importlib.import_module(self.module)
        except ModuleNotFoundError as error:
            if self.sources or not f"{self.module}.".startswith(f"{error.name}."):
                raise
            raise BadInput(
                f"{_KEY}: {self.module} is neither in {self.root} nor installed on the workers."
            ) from None
        found = getattr(module, self.function, None)
        if not callable(found):
            raise BadInput(f"{_KEY}: {self.script or self.module} has no function {self.function}.")
        function: Callable[..., Any] = found
        return function

    def traceback_of(self, error: BaseException) -> str:
        """Without the frames that only pass it on, and with the files where the user has them."""
        frames = [
            frame for frame in extract_tb(error.__traceback__) if not _is_plumbing(frame.filename)
        ]
        lines = format_list(list(map(self._at_home, frames)))
        heading = ["Traceback (most recent call last):\n"] if lines else []
        return "".join([*heading, *lines, *format_exception_only(error)]).rstrip()

    def current_line(self) -> str:
        """Where in the job this thread is."""
        frames = [frame for frame in extract_stack() if not _is_plumbing(frame.filename)]
        frame = self._at_home(frames[-1])
        return f"{frame.filename}, line {frame.lineno},"

    def _uploaded_as(self, name: str) -> str:
        return f"{self.module}.py" if name == self.script else name

    def _at_home(self, frame: FrameSummary) -> FrameSummary:
        uploaded = frame.filename.partition(_FOLDER)[2].partition("/")[2]
        for name, text in self.sources.items():
            if self._uploaded_as(name) == uploaded and frame.lineno:
                line = decode_source(text).split("\n")[frame.lineno - 1]
                return FrameSummary(str(self.root / name), frame.lineno, frame.name, line=line)
        return frame


def find_code(entrypoint: str) -> Code:
    """With the modules beside it that it imports. Raises `BadInput`."""
    place, _, function = entrypoint.rpartition(":")
    sources: dict[str, bytes] = {}
    try:
        if not place.endswith(".py"):
            _add_module(place, Path.cwd(), sources)
            # A module that only the cluster has is not read, so it may do anything.
            unseen = unseen_in(sources, function) if sources else Unseen(suspect=place)
            return Code(place, function, Path.cwd(), sources, unseen)
        script = Path(place).expanduser().absolute()
        _add_file(script, script.parent, sources)
    except OSError as error:
        raise BadInput(f"{_KEY}: cannot read {error.filename}: {error.strerror}.") from None
    module = f"joinbench_job_{_digest(sorted(sources.items()))}"
    return Code(module, function, script.parent, sources, unseen_in(sources, function), script.name)


def _add_module(name: str, root: Path, sources: dict[str, bytes]) -> None:
    """A package travels whole. Of a plain folder, only what is imported does."""
    place = root
    for part in name.split("."):
        place /= part
        if (place / "__init__.py").is_file():
            for path in sorted(place.rglob("*.py")):
                _add_file(path, root, sources)
        elif (path := place.with_suffix(".py")).is_file():
            _add_file(path, root, sources)


def _add_file(path: Path, root: Path, sources: dict[str, bytes]) -> None:
    if (name := path.relative_to(root).as_posix()) in sources:
        return
    if path.stat().st_size + sum(map(len, sources.values())) > MOST_BYTES:
        raise BadInput(f"{_KEY}: its code is over the limit of {size(MOST_BYTES)}. Install it.")
    sources[name] = path.read_bytes()
    try:
        tree = ast.parse(sources[name])
    except (SyntaxError, ValueError) as error:
        where = f", line {line}" if (line := getattr(error, "lineno", None)) else ""
        raise BadInput(f"{_KEY}: {path}{where}: {error.args[0]}.") from None
    for node in ast.walk(tree):
        for _, module in imported(node):
            _add_module(module, root, sources)


def _digest(value: object) -> str:
    return sha256(repr(value).encode()).hexdigest()[:12]


def _is_plumbing(filename: str) -> bool:
    files = (Path(sys.modules[name].__file__ or "") for name in _PLUMBING)
    homes = (file.parent if file.stem == "__init__" else file for file in files)
    return filename.startswith("<frozen") or any(map(Path(filename).is_relative_to, homes))
