"""The CUDA device, through real CuPy on the stand-in driver."""

import dis
import gc
import html
import json
import sys
import types
from pathlib import Path

import numpy as np
import pytest

import cupyengine.device
from cupyengine.device import detect, float32, int32
from cupyengine.errors import InputError, KernelError
from cupyengine.lab.bench.results.tables import EMULATED
from tests.tiny import FIXTURES, expected_rows, greedy, tiny_llm, tokens_of

FOLDER = Path(cupyengine.device.__file__).parent
WAITS_AND_ALLOCATIONS = ("cudaMalloc", "cudaFree", "cudaStreamSynchronize", "cudaDeviceSynchronize")
SOURCE = """
__constant__ float taps[2];
__global__ void far(float* out, float x) {
  extern __shared__ float tile[];
  tile[15000] = x * taps[1];
  *out += tile[15000];
}
"""


def use_everything(gpu, tmp_path, monkeypatch):
    """On the second card, so that work which is left to the current one shows."""
    on_default_streams = [card.default_stream.mark() for card in gpu.cards]
    gc.collect()
    card, used_before = gpu.cards[1], gpu.cards[1].used_bytes
    device = detect.open_device("cuda:1")
    assert (device.name, device.capabilities.arch) == ("cuda:1", 75)
    assert device.capabilities.peak_bandwidth == pytest.approx(320e9, rel=1e-3)  # a T4's data sheet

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

    (path := tmp_path / "far.cu").write_text(SOURCE)
    kernel, out = device.kernel(path, "far"), device.zeros((1, 1), float32)
    kernel.set_constant("taps", np.array([0, 3], float32))
    graph = device.capture(lambda: kernel(1, 1, out, 0.5, shared=60004))
    with monkeypatch.context() as patch:
        patch.setattr("tests.stand_in.streams.clock", iter((10, 10.25)).__next__)
        assert device.elapsed(graph.replay) == 0.25
    assert device.to_host(out) == 1.5

    multiply = device.gemm(device.to_device(np.full((3, 1), 2, float32)))
    product = device.empty((1, 3), float32)
    with pytest.raises(NotImplementedError, match="during stream capture"):
        device.capture(lambda: multiply(out, product))
    multiply(out, product)
    assert device.to_host(product).tolist() == [[3, 3, 3]]
    without_cublas(monkeypatch)
    with pytest.raises(InputError, match="cuBLAS is not installed"):
        device.gemm(product)

    assert device.cache_budget(0.25) == 15 * 2**30 // 4 - (card.used_bytes - used_before)
    with pytest.raises(InputError, match=r"out of memory.*lower num_blocks"):
        device.empty(2**34, np.uint8)
    path.write_text("__global__ void bad() { oops; }")
    with pytest.raises(KernelError, match=r"far.cu does not compile"):
        device.kernel(path, "bad")

    h100 = detect.open_device("cuda:0")
    h100.dependent_launch = True
    h100.kernel(Path(__file__).with_name("dependent_probes.cu"), "scale", dependent=True)
    assert [card.default_stream.mark() for card in gpu.cards] == on_default_streams


def without_cublas(monkeypatch):
    """As if NVIDIA's loader had never found it."""
    from cupy_backends.cuda import libs

    from cuda import pathfinder

    def find_nothing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.delattr(libs, "cublas")
    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", find_nothing)


def lines_of_functions(code):
    lines = set()
    for inner in (value for value in code.co_consts if isinstance(value, types.CodeType)):
        if inner.co_flags & 1:  # a function, and not the body of a class
            lines |= {line for _, line in dis.findlinestarts(inner) if line} - {inner.co_firstlineno}
        lines |= lines_of_functions(inner)
    return lines


def test_every_line_of_the_cuda_device_runs(gpu, tmp_path, monkeypatch):
    path, ran = FOLDER / "cuda/device.py", set()

    def trace(frame, event, argument):
        if frame.f_code.co_filename != str(path):
            return None
        ran.add(frame.f_lineno)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        use_everything(gpu, tmp_path, monkeypatch)
    finally:
        sys.settrace(earlier)
    assert sorted(lines_of_functions(compile(path.read_text(), path, "exec")) - ran) == []


def test_a_model_runs_in_graphs_with_no_allocation_or_sync_and_frees_its_memory(gpu):
    gc.collect()
    used_before = gpu.cards[0].used_bytes
    llm = tiny_llm(device="cuda", dtype="auto", max_num_batched_tokens=128)
    rows, before = expected_rows("llama"), gpu.calls.copy()
    outputs = llm.generate([row["prompt"] for row in rows], greedy(3, logprobs=0))
    made = gpu.calls - before
    assert [name for name in WAITS_AND_ALLOCATIONS if made[name]] == []
    assert made["cudaGraphLaunch"] == llm.stats()["graph_replays"] == 3
    assert tokens_of(outputs) == [row["output"][:3] for row in rows]

    gc.disable()  # the memory must not wait for a collection
    try:
        del llm
        assert gpu.cards[0].used_bytes == used_before
    finally:
        gc.enable()


def test_auto_sizes_the_pool_from_what_is_left(gpu):
    gc.collect()
    used_before = gpu.cards[0].used_bytes
    llm = tiny_llm(device="cuda", dtype="auto", num_blocks="auto", gpu_memory_utilization=0.01)
    used, block_bytes = gpu.cards[0].used_bytes - used_before, 2 * 2 * 16 * 64 * 2
    assert 0 <= 0.01 * 80 * 2**30 - used < block_bytes
    assert llm.stats()["options"]["num_blocks"] > 1000
    with pytest.raises(InputError, match=r"no memory left for the KV cache.*raise gpu_memory_utilization"):
        tiny_llm(device="cuda", dtype="auto", num_blocks="auto", gpu_memory_utilization=1e-6)


def test_one_device_does_not_lower_the_shared_memory_of_another(gpu, tmp_path):
    (path := tmp_path / "far.cu").write_text(SOURCE)
    devices = [detect.open_device("cuda") for _ in range(2)]
    kernels = [device.kernel(path, "far") for device in devices]
    for which, shared in ((0, 70000), (1, 60004), (0, 70000)):
        kernels[which](1, 1, out := devices[which].zeros(1, float32), 0.5, shared=shared)
        assert devices[which].to_host(out) == 0


def test_no_figure_from_the_stand_in_passes_for_a_gpus(gpu, cli):
    Path("run.yaml").write_text(f"model: {FIXTURES / 'llama'}\nprompts: [{{prompt_token_ids: [5, 6]}}]\n")
    small = ("num_blocks=64", "max_num_seqs=8", "max_num_batched_tokens=64", "sampling.max_tokens=2")
    ran = cli("run", "run.yaml", "--stats=stats.jsonl", *(f"--set={each}" for each in small))
    ran.expect(0, "on cuda:0 (stand-in for an H100, not a GPU)", "s (emulated: says nothing about a GPU)")
    ran.expect(0, "steps replayed: 2")
    assert json.loads(Path("stats.jsonl").read_text())["options"]["emulated"] is True
    cli("report", "stats.jsonl").expect(0)
    assert EMULATED in html.unescape(Path("report.html").read_text())


def test_a_real_card_is_not_taken_for_the_stand_in(gpu, monkeypatch):
    monkeypatch.setattr("tests.stand_in.cards.Model.description", "Tesla T4")
    assert not detect.open_device("cuda:1").capabilities.emulated


@pytest.mark.slow
@pytest.mark.parametrize(
    "header", ["mma.h", "cooperative_groups.h", "cuda_pipeline.h", "cub/warp/warp_reduce.cuh"]
)
def test_a_kernel_may_include_nvidias_headers(gpu, tmp_path, header):
    (path := tmp_path / "k.cu").write_text(f"#include <{header}>\n__global__ void k(int* x) {{ *x = 7; }}")
    assert detect.open_device("cuda").kernel(path, "k").signature.name == "k"


@pytest.mark.parametrize(
    ("break_it", "message"),
    [
        (
            lambda patch: patch.setitem(sys.modules, "cupy", None),
            r'cannot be imported.*install "\.\[cuda12\]"',
        ),
        (lambda patch: patch.setattr("cupy.__version__", "13.6.0"), r"CuPy 13.6.0 is too old.*cuda12"),
        (lambda patch: patch.delattr("cupy.cuda.nvrtc.getVersion"), r"CuPy cannot use this GPU.*cuda12"),
        (lambda patch: patch.setattr(detect, "_OLDEST_ARCH", 100), r"older than sm_100"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_never_passed_over(gpu, monkeypatch, break_it, message):
    break_it(monkeypatch)
    with pytest.raises(InputError, match=message):
        detect.open_device("auto")


def test_a_gpu_that_is_not_there(gpu):
    with pytest.raises(InputError, match=r"cuda:2: only 2 NVIDIA GPU"):
        detect.open_device("cuda:2")
