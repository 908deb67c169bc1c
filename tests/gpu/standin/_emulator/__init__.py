"""CUDA source, compiled by g++ and executed on the CPU. runtime.cpp says how, and what it checks.

A library is kept in `__pycache__` beside this file, so that it can be copied to where g++ is not.
"""

import ctypes
import hashlib
import os
import re
import subprocess
import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

HERE = Path(__file__).parent
_COMMON = ["g++", "-std=c++17", "-fPIC", "-fno-exceptions", "-fno-strict-aliasing"]
_WATCHED = [
    *("-O1", "-fsanitize=thread,bounds,shift-exponent", "-Wall", "-Wextra", "-Werror"),
    *("-Wno-unknown-pragmas", "--param=tsan-instrument-func-entry-exit=0"),
]
_MOST_ARGUMENTS = 16
_BYTES = {"u8": 1, "bool": 1, "int": 4, "i64": 8, "u64": 8}
_lock = threading.Lock()


class KernelFault(RuntimeError):
    """What would crash a kernel on a GPU, or make its result a matter of chance."""


def build(code, folder=HERE / "__pycache__"):
    sources = [(HERE / name).read_text() for name in ("cuda.h", "runtime.cpp")]
    runtime, library = (
        folder
        / f"{hashlib.sha256(repr([_COMMON, _WATCHED, *texts]).encode()).hexdigest()[:16]}{end}"
        for texts, end in ((sources, ".o"), ([*sources, code], ".so"))
    )
    if library.exists():
        return library
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:

        def make(target, *arguments, text=None):
            # Other processes may be making it too.
            made = Path(scratch, "made")
            done = subprocess.run(
                [*_COMMON, *arguments, "-o", made], input=text, capture_output=True
            )
            assert not done.returncode, done.stderr.decode()
            return made.replace(target)

        if not runtime.exists():
            make(runtime, "-O2", "-U_FORTIFY_SOURCE", "-c", HERE / "runtime.cpp")
        flags = *_WATCHED, "-include", HERE / "cuda.h", "-x", "c++", "-c", "-"
        kernels = make(Path(scratch, "kernels.o"), *flags, text=code.encode())
        return make(library, "-shared", "-Wl,--as-needed,-Bsymbolic,-z,defs", kernels, runtime)


class Module:
    def __init__(self, code, *folder):
        self._code, self._library = code, ctypes.CDLL(os.fspath(build(code, *folder)))
        self._library.emulator_launch.restype = ctypes.c_char_p

    def parameters(self, name):
        """For each, None if it is an integer, else the bytes that it points at (0: any)."""
        listed = re.search(rf"^KERNEL {name}\(([^)]*)\)", self._code, re.M)[1]
        found = []
        for parameter in listed.split(","):
            kind = parameter.replace("const ", "").split()[0]
            assert kind == "i64" or kind.endswith("*"), f"{name} takes {parameter}"
            found.append(None if kind == "i64" else _BYTES.get(kind[:-1], 0))
        return found

    def launch(self, name, blocks, threads, values, allocations):
        """`allocations` has the first and the past-the-end address of each device array."""
        words = np.zeros(_MOST_ARGUMENTS, np.int64)
        words[: len(values)] = values
        ranges = np.array(sorted(allocations), np.uint64)
        arguments = blocks, threads, words.ctypes.data, ranges.ctypes.data, len(ranges)
        with _lock:
            fault = self._library.emulator_launch(
                self._library[name], *map(ctypes.c_uint64, arguments)
            )
        if fault:
            raise KernelFault(f"{name}: {fault.decode()}")
