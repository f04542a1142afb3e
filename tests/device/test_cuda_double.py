"""The CUDA device is the one part that CI cannot run, so every line of it runs here against a double."""

import ast
import dis
import functools
import gc
import importlib
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import cupyengine.device
from cupyengine import LLM, SamplingParams
from cupyengine.device import detect, float32, int32
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError, KernelError
from tests.commands import needs_nvrtc
from tests.device import cupy_double as double
from tests.tiny import FIXTURES, expected_rows

FOLDER = Path(cupyengine.device.__file__).parent
SOURCE = """
__constant__ float taps[2];
__global__ void far(float* out, float x) {
  extern __shared__ float tile[];
  tile[15000] = x * taps[1];
  *out += tile[15000];
}
"""


def use_everything(gpu):
    device = detect.open_device("auto")
    assert (device.name, device.description, device.capabilities.arch) == ("cuda:0", "Double", 90)
    assert device.capabilities.peak_bandwidth == pytest.approx(3.35e12, rel=1e-3)  # an H100's data sheet

    # Staged copies keep their values while in flight, and large ones skip the staging.
    host = np.zeros(4, int32)
    arrays = []
    for value in range(3):
        host[:] = value
        arrays.append(device.to_device(host))
    assert [device.to_host(array).tolist() for array in arrays] == [[0] * 4, [1] * 4, [2] * 4]
    device.copy(arrays[0], arrays[2])
    assert device.to_host(arrays[0]).tolist() == [2] * 4
    large = np.arange(2**21, dtype=int32).reshape(2, -1)
    np.testing.assert_array_equal(device.to_host(device.to_device(large.T)), large.T)

    path = gpu.folder / "far.cu"
    path.write_text(SOURCE)
    kernel, out = device.kernel(path, "far"), device.zeros((1, 1), float32)
    kernel.set_constant("taps", np.array([0, 3], float32))
    graph = device.capture(lambda: kernel(1, 1, out, 0.5, shared=60004))
    assert device.elapsed(graph.replay) == 0.0025
    assert device.to_host(out) == 1.5

    multiply, product = (
        device.gemm(device.to_device(np.full((3, 1), 2, float32))),
        device.empty((1, 3), float32),
    )
    with pytest.raises(RuntimeError, match="not allowed during stream capture"):
        device.capture(lambda: multiply(out, product))
    multiply(out, product)
    assert device.to_host(product).tolist() == [[3, 3, 3]]
    gpu.has_cublas = False
    with pytest.raises(InputError, match="cuBLAS is not installed"):
        device.gemm(product)

    gc.collect()
    used = sum(memory._bytes.nbytes for memory in gpu.memories)
    assert device.cache_budget(0.25) == double.TOTAL_MEMORY // 4 - used
    with pytest.raises(InputError, match=r"out of memory.*lower num_blocks"):
        device.empty(2**31, np.uint8)
    path.write_text("__global__ void bad() { oops; }")
    with pytest.raises(KernelError, match=r"far.cu does not compile"):
        device.kernel(path, "bad")


def lines_of_functions(code):
    lines = set()
    for inner in (value for value in code.co_consts if isinstance(value, types.CodeType)):
        if inner.co_flags & 1:  # a function, and not the body of a class
            lines |= {line for _, line in dis.findlinestarts(inner) if line} - {inner.co_firstlineno}
        lines |= lines_of_functions(inner)
    return lines


def test_every_line_of_the_cuda_device_runs(gpu):
    path, ran = FOLDER / "cuda/device.py", set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != str(path):
            return None
        ran.add(frame.f_lineno)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        use_everything(gpu)
    finally:
        sys.settrace(earlier)
    assert sorted(lines_of_functions(compile(path.read_text(), path, "exec")) - ran) == []


def test_a_model_runs_in_graphs_with_no_allocation_or_sync_and_frees_its_memory(gpu):
    llm = LLM(FIXTURES / "llama", num_blocks=32, max_num_seqs=8, max_num_batched_tokens=128)
    rows, before = expected_rows("llama"), (gpu.allocations, gpu.syncs)
    outputs = llm.generate(
        [row["prompt"] for row in rows], SamplingParams(temperature=0, max_tokens=3, logprobs=0)
    )
    assert (gpu.allocations, gpu.syncs) == before
    assert [output.outputs[0].token_ids for output in outputs] == [row["output"][:3] for row in rows]
    stats = llm.stats()
    assert (stats["options"]["attention"], stats["options"]["linear"]) == ("flash", ["library", "skinny"])
    assert stats["graph_replays"] == 2

    gc.disable()  # the memory must not wait for a collection
    try:
        del llm
        assert not gpu.memories
    finally:
        gc.enable()


def test_auto_sizes_the_pool_from_what_is_left(gpu):
    llm = LLM(FIXTURES / "llama", gpu_memory_utilization=0.1, max_num_seqs=8, max_num_batched_tokens=128)
    used, block_bytes = sum(memory._bytes.nbytes for memory in gpu.memories), 2 * 2 * 16 * 64 * 2
    assert 0 <= double.TOTAL_MEMORY * 0.1 - used < block_bytes
    assert llm.stats()["options"]["num_blocks"] > 1000
    with pytest.raises(InputError, match=r"no memory left for the KV cache.*raise gpu_memory_utilization"):
        LLM(FIXTURES / "llama", gpu_memory_utilization=0.001)


@pytest.mark.parametrize(
    ("break_it", "message"),
    [
        (
            lambda patch: patch.setitem(sys.modules, "cupy", None),
            r'cannot be imported.*install "\.\[cuda12\]"',
        ),
        (lambda patch: patch.setattr(double, "__version__", "13.6.0"), r"CuPy 13.6.0 is too old.*cuda12"),
        (lambda patch: patch.delattr(double.cuda, "nvrtc"), r"CuPy cannot use this GPU.*cuda12"),
        (lambda patch: patch.setitem(double.PROPERTIES, "major", 7), r"older than sm_75"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_passed_over(gpu, monkeypatch, break_it, message):
    break_it(monkeypatch)
    with pytest.raises(InputError, match=message):
        detect.open_device("auto")


def test_a_gpu_that_is_not_there(gpu):
    with pytest.raises(InputError, match=r"cuda:1: only 1 NVIDIA GPU"):
        detect.open_device("cuda:1")


@pytest.mark.parametrize("file", ["cuda/device.py", "detect.py"])
def test_every_cupy_name_that_the_device_uses_exists(file):
    cupy = pytest.importorskip("cupy")
    nodes = [
        node for node in ast.walk(ast.parse((FOLDER / file).read_text())) if isinstance(node, ast.Attribute)
    ]
    names = [
        name.split(".")[1:]
        for name in map(ast.unparse, nodes)
        if name.startswith("cupy.") and "(" not in name
    ]
    assert names
    for name in names:
        assert functools.reduce(getattr, name, cupy) is not None


@pytest.mark.parametrize(
    "name",
    [
        "ndarray",
        "RawModule",
        "RawKernel",
        *(f"cuda.{name}" for name in ("Device", "Stream", "Graph", "Event", "MemoryPointer")),
    ],
)
def test_the_double_has_no_member_that_cupy_lacks(name):
    real = functools.reduce(getattr, name.split("."), pytest.importorskip("cupy"))
    members = [member for member in vars(getattr(double, name.removeprefix("cuda."))) if member[0] != "_"]
    assert members
    assert [member for member in members if not hasattr(real, member)] == []


def test_the_double_has_no_device_property_that_cupy_lacks():
    pytest.importorskip("cupy")
    binary = Path(importlib.import_module("cupy_backends.cuda.api.runtime").__file__).read_bytes()
    assert [key for key in double.PROPERTIES if key.encode() not in binary] == []


@needs_nvrtc
def test_nvrtc_takes_the_text_that_cupy_is_given(request, monkeypatch, tmp_path):
    real, gpu = sys.modules["cupy"], request.getfixturevalue("gpu")
    (tmp_path / "far.cu").write_text(SOURCE)
    detect.open_device("cuda").kernel(tmp_path / "far.cu", "far")
    monkeypatch.setitem(sys.modules, "cupy", real)
    assert (
        b"sizeof_taps\0"
        in compile_cubin(Source(tmp_path / "far.cu", gpu.modules[0]._code, {}), "far", 90).binary
    )
