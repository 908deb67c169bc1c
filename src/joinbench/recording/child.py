"""The process of a recorded script: it runs it as Python would, and tells its parent what it sees.

python -m joinbench.recording.child PIPE (SCRIPT | -m MODULE) [ARGS...]
"""

import os
import runpy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any

from joinbench.measure.steps.frames import UserFiles, failure_of


class _AfterImport:
    """Calls a function as soon as a package has been imported."""

    def __init__(self, then: dict[str, Callable[[], None]]) -> None:
        self._then = then

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._then:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (each.find_spec(name, path) for each in others)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                with suppress(Exception):
                    self._then.pop(module.__name__)()

            spec.loader.exec_module = execute_and_tell
        return spec


def main() -> None:
    _, descriptor, *command = sys.argv
    os.set_inheritable(int(descriptor), False)
    parent, process = Connection(int(descriptor), readable=False), os.getpid()
    users = UserFiles([command[1].partition(".")[0]] if command[0] == "-m" else [])
    followers: list[Any] = []

    def follow() -> None:
        from joinbench.recording.follower import Follower

        followers.append(Follower(users, threading.main_thread().ident, parent.send))
        followers[0].follow_collections()

    then = {"dask": follow, "distributed": lambda: followers[0].follow_clients()}
    sys.meta_path.insert(0, _AfterImport(then))
    failure = None
    try:
        _run(command)
    except SystemExit:
        raise
    except BaseException as error:
        failure = failure_of(error, users)
        error.__traceback__ = _from_script(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        raise SystemExit(130 if isinstance(error, KeyboardInterrupt) else 1) from None
    finally:
        # A process that the script forked ends here too.
        with suppress(Exception):
            if os.getpid() == process:
                for follower in followers:
                    follower.stop()
                parent.send({"failure": failure})


def _run(command: list[str]) -> None:
    if command[0] == "-m":
        sys.argv, sys.path[:0] = command[1:], [str(Path.cwd())]
        runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        return
    # Not by `runpy`, which takes the module away again before the script's exit handlers run.
    path, script = Path(command[0]).absolute(), ModuleType("__main__")
    sys.argv, sys.path[:0] = command, [str(path.resolve().parent)]
    script.__file__, sys.modules["__main__"] = str(path), script
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(script))


def _from_script(trace: TracebackType | None) -> TracebackType | None:
    while trace and trace.tb_frame.f_code.co_filename in (__file__, "<frozen runpy>"):
        trace = trace.tb_next
    return trace


if __name__ == "__main__":
    main()
