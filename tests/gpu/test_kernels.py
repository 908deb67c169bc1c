"""The kernels' source: NVIDIA's compiler takes it, and the tests notice a guard that is missing."""

import ctypes
import re
import sys

import numpy as np
import pytest

from joinbench_accelerator.columns import Fixed, Text, first_id
from joinbench_accelerator.kernels.base import Relation, kernels_of
from joinbench_accelerator.kernels.gpu import launch
from tests.gpu.cluster import REAL_CUPY

pytestmark = pytest.mark.kernels
NVRTC = next(REAL_CUPY.glob("lib/*/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"), None)
SOURCE = launch.source()
GUARDS = {
    r"__sync(threads|warp)\(\);": ";",
    r"\brow >= rows\b": "row >= rows + THREADS",
    r"(?<!ALL_LANES, )\b(row|place) < filled\b": r"\1 >= 0",
    r"\bown < count\b": "count",
    r"\bslot \+ 1 < slots\b": "slots",
    r"\bat < length(?= &&)": "true",
    r"\batomicAdd\(&tally\[bucket\], 1\)": "tally[bucket]++",
}


def mutants():
    for pattern, replacement in GUARDS.items():
        found = list(re.finditer(pattern, SOURCE))
        assert found, pattern
        for each in found:
            file = [*re.finditer(r'#line 1 "(.*)"\n', SOURCE[: each.start()])][-1]
            line = SOURCE.count("\n", file.end(), each.start()) + 1
            source = SOURCE[: each.start()] + each.expand(replacement) + SOURCE[each.end() :]
            yield pytest.param(source, id=f"{file[1]}:{line} {each[0]}")


def compiled(architecture):
    """NVRTC's log, with what ptxas says of each kernel."""
    if not NVRTC:
        pytest.skip("make test-kernels installs NVRTC")
    ctypes.CDLL(str(next(NVRTC.parent.glob("libnvrtc-builtins.so.*"))))
    nvrtc, program, size = ctypes.CDLL(str(NVRTC)), ctypes.c_void_p(), ctypes.c_size_t()
    flags = [*launch.OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=--verbose"]
    options = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.encode(), None, 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(flags), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetProgramLog(program, log := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not status, log.value.decode()
    return log.value.decode()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_without_a_warning_or_a_spill(architecture):
    log = compiled(architecture)
    built = re.findall(rf"Compiling entry function '(\w+)' for '{architecture}'", log)
    assert sorted(built) == sorted(re.findall(r"^KERNEL (\w+)", SOURCE, re.M))
    assert "warning" not in log
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", log)) == {"0"}


def use_every_kernel(xp):
    """On sizes that leave the last block of threads, and the last tile, part empty."""
    kernels, random = kernels_of("gpu"), np.random.default_rng(0)

    def block(rows, distinct):
        keys = random.integers(0, distinct, rows).astype(np.uint64)
        text = Text(xp.arange(rows + 1) * 3, xp.zeros(3 * rows, np.uint8))
        return [Fixed(xp.asarray(keys)), text, Fixed(xp.asarray(keys.astype(np.uint8)))]

    assert launch.is_emulated()
    blocks, no_keys = [block(launch.TILE + 77, 900), block(301, 900)], (np.empty(0, int),) * 2
    (keys, _, low_bytes), bounds = kernels.scatter(blocks, 1, 1, 100, no_keys)
    before = np.concatenate([block[0].values.get() for block in blocks])
    assert sorted(keys.values.get()) == sorted(before)
    assert (keys.values.get().astype(np.uint8) == low_bytes.values.get()).all()
    assert bounds[-1] == len(before)

    # Among small tables, some have a search that runs off the end and starts again.
    for sides in [
        (blocks, blocks[1:]),
        *(([block(9, 2**40)], [block(30, 2**40)]) for _ in range(150)),
    ]:
        both = [
            Relation(side, blocks, range(len(blocks)), True) for side, blocks in enumerate(sides)
        ]
        matches, _ = kernels.match(*both, [kernels.words_of(blocks, 2) for blocks in sides], 1, 1)
    matches.pairs(0, matches.rows)
    text, ids = kernels.reader([blocks[1][1]]), xp.arange(301) + first_id(0)
    assert kernels.agree(text, ids, text, ids)


@pytest.fixture
def use_source(gpu, is_standin, monkeypatch, tmp_path_factory):
    if not is_standin:
        pytest.skip("a kernel that is broken on purpose is run only on the CPU")

    def use(source):
        module = gpu.arrays.RawModule.__new__(gpu.arrays.RawModule)
        module._module = sys.modules["_emulator"].Module(source, tmp_path_factory.getbasetemp())
        monkeypatch.setattr(launch, "_kernel", module.get_function)
        use_every_kernel(gpu.arrays)

    return use


def test_the_source_as_it_is_has_no_fault(use_source):
    use_source(SOURCE)
    with pytest.raises(sys.modules["_emulator"].KernelFault, match="outside every device array"):
        # A host array's address, as a kernel might be given by mistake.
        host = np.zeros(1, np.int64)
        table = sys.modules["cupy"].asarray(np.array([0, first_id(0), host.ctypes.data]))
        launch.launch("line_up", 1, table, 1, sys.modules["cupy"].empty(1, np.uint64))


def test_the_rows_of_a_common_key_do_not_each_take_an_atomic(gpu, is_standin):
    if not is_standin:
        pytest.skip("only the stand-in counts atomics")
    library = sys.modules["_emulator"].Module(SOURCE)._library
    atomics = ctypes.c_uint64.in_dll(library, "emulator_atomics")
    keys = np.where(np.arange(3000) % 500, 7, np.arange(3000)).astype(np.uint64)
    words, before = [gpu.arrays.asarray(keys)], atomics.value
    sides = [Relation(side, [[Fixed(*words)]], range(1), False) for side in (0, 1)]
    matches, _ = kernels_of("gpu").match(*sides, [words, words], 1, 1)
    assert matches.rows == 2994**2 + 6
    assert atomics.value - before < len(keys) / 16


@pytest.mark.parametrize("source", mutants())
def test_a_kernel_without_one_of_its_barriers_or_bounds_checks_fails(use_source, source):
    with pytest.raises(sys.modules["_emulator"].KernelFault):
        use_source(source)
