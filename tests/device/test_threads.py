"""The CPU device's worker threads, and the graphs that its runtime replays."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cupyengine import SamplingParams
from cupyengine.device import float32, int32
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.errors import InputError, KernelError
from tests.commands import needs_nvrtc
from tests.tiny import expected_rows, tiny_llm

PROBES = Path(__file__).with_name("thread_probes.cu")
BLOCKS = 150  # few enough that a worker takes one at a time


def gather(device):
    """Checks a launch that ends only if three thread blocks run at once."""
    counters, total, out = device.zeros(2, int32), device.zeros(1, float32), device.zeros(4, int32)
    device.kernel(PROBES, "gather")(
        BLOCKS, 64, counters, total, device.empty(BLOCKS, int32), out, 3, shared=256
    )
    assert device.to_host(out).tolist() == [2 * sum(range(BLOCKS)), 1, 1, 1]
    assert device.to_host(total) == BLOCKS * 64 * 20


@pytest.mark.parametrize("compiler", ["host", pytest.param("nvidia", marks=needs_nvrtc)])
def test_blocks_run_at_once_with_their_own_shared_memory_and_lose_no_atomic(compiler):
    device = CpuDevice(threads=3, compiler=compiler)
    for _ in range(5):
        gather(device)


@pytest.mark.parametrize(("first", "waits"), [(0, False), (1, False), (2, True)])
def test_the_lowest_block_that_fails_is_reported_even_if_others_wait_for_it(first, waits):
    device = CpuDevice(threads=3)
    with pytest.raises(KernelError, match=rf"crashed on a bad address.*in block \({first}, 0, 0\)"):
        device.kernel(PROBES, "crash")(3, 1, device.zeros(2, int32), None, first, waits)
    gather(device)


def test_dynamic_shared_memory_that_is_declared_at_file_scope_is_not_shared_between_blocks(tmp_path):
    (tmp_path / "outer.cu").write_text(
        "extern __shared__ int tile[];\n__global__ void k(int* out) {\n"
        "  tile[threadIdx.x] = blockIdx.x; __syncthreads();\n"
        "  atomicAdd(out + blockIdx.x, tile[255 - threadIdx.x]); }"
    )
    device = CpuDevice(threads=3)
    out = device.zeros(2000, int32)
    device.kernel(tmp_path / "outer.cu", "k")(2000, 256, out, shared=1024)
    assert device.to_host(out).tolist() == [256 * block for block in range(2000)]


def test_a_forked_process_starts_workers_of_its_own():
    script = (
        "import os; from tests.device.test_threads import *\n"
        "gather(device := CpuDevice(threads=3)); child = os.fork(); gather(device)\n"
        "print(os.waitpid(child, 0)[1]) if child else os._exit(0)"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True, timeout=120) == "0\n"


@pytest.fixture(scope="module")
def fill():
    text = """
    struct Arguments { int* out; long step; double start; };
    extern "C" __attribute__((visibility("default"))) void fill(const Arguments* given, long item) {
      given->out[item] += given->start + given->step * item;
    }"""
    return host_compiler.build(host_compiler.find_compiler(), text, (), "fill"), "fill"


def test_a_graph_runs_kernels_and_host_functions_in_order_with_no_python_between(fill):
    device = CpuDevice(threads=3)
    function, kernel = device.host_function(*fill), device.kernel(PROBES, "crash")
    out, counters = device.zeros(1000, int32), device.zeros(2, int32)

    def work(times, first=1):
        for _ in range(times):
            function(1000, out, 3, 7.0)
            kernel(1, 1, counters, None, first, False)

    def calls_in(graph):
        calls = []
        sys.setprofile(lambda frame, event, argument: calls.append(event))
        graph.replay()
        sys.setprofile(None)
        return len(calls)

    assert calls_in(device.capture(lambda: work(1))) == calls_in(device.capture(lambda: work(9)))
    assert (device.launches, device.to_host(counters)[0]) == (20, 10)
    assert np.array_equal(device.to_host(out), 10 * (7 + 3 * np.arange(1000)))
    with pytest.raises(KernelError, match=r"thread_probes\.cu: kernel crash: it crashed"):
        device.capture(lambda: work(2, first=0)).replay()
    assert device.to_host(out)[0] == 77  # nothing ran after the failure


@pytest.mark.parametrize("linear", ["auto", "skinny"])
def test_the_engine_gives_the_same_bits_on_any_number_of_threads(linear):
    prompts = [row["prompt"] for row in expected_rows()]
    prompts.append((prompts[-1] * 150)[:150])  # its keys are split, and merged by the last block to arrive
    params = SamplingParams(seed=1, top_p=0.9, max_tokens=12, ignore_eos=True, logprobs=2)
    results = []
    for threads in (1, 2, 5):
        llm = tiny_llm(
            dtype="auto", linear=linear, attention={"name": "flash", "chunk": 64}, cpu_threads=threads
        )
        assert llm._loaded.runner.device.threads == threads
        outputs = llm.generate(prompts, params)
        (cache,) = llm._loaded.runner.model.cache.arrays.values()
        results.append((outputs, llm._loaded.runner.device.to_host(cache).tobytes()))
    assert results[0] == results[1] == results[2]


def test_the_environment_gives_the_default(monkeypatch):
    monkeypatch.setenv("CUPYENGINE_CPU_THREADS", "5")
    assert [CpuDevice(**given).threads for given in ({}, {"threads": 2}, {"reverse": True})] == [5, 2, 1]
    for wrong in ("0", "many", "2.5", "5000"):
        monkeypatch.setenv("CUPYENGINE_CPU_THREADS", wrong)
        with pytest.raises(InputError, match=f"CUPYENGINE_CPU_THREADS must be from 1 to 1024, not '{wrong}'"):
            CpuDevice()
    monkeypatch.delenv("CUPYENGINE_CPU_THREADS")
    if sys.platform == "linux":
        assert CpuDevice().threads == len(os.sched_getaffinity(0))
