"""The CPU device's worker threads, and the graphs that its runtime replays."""

import ctypes
import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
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


def in_a_new_process(script, **environment):
    """What it prints. It has this module's names, and no worker yet."""
    command = [sys.executable, "-c", f"from tests.device.test_threads import *\n{script}"]
    root = Path(__file__).parents[2]
    return subprocess.check_output(command, cwd=root, env=os.environ | environment, text=True, timeout=120)


def test_a_forked_process_starts_workers_of_its_own():
    script = (
        "gather(device := CpuDevice(threads=3)); child = os.fork(); gather(device)\n"
        "print(os.waitpid(child, 0)[1]) if child else os._exit(0)"
    )
    assert in_a_new_process(script) == "0\n"


def launch_from_two_threads():
    """As a server does, which loads the model on one thread and runs it on another."""
    gather(device := CpuDevice(threads=3))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(gather, [device] * 4))
    gather(device)


def test_launches_may_come_from_any_thread():
    launch_from_two_threads()


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for x86-64 Linux")
def test_also_where_compiled_code_keeps_the_thread_pointer_in_a_register(tmp_path):
    """As on Arm. A fiber that one thread has parked then still sees that thread's variables."""
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\nexec "{host_compiler.find_compiler()}" -mno-tls-direct-seg-refs "$@"\n')
    compiler.chmod(0o755)
    in_a_new_process("launch_from_two_threads()", CXX=str(compiler), CUPYENGINE_CACHE=str(tmp_path))


def blocks_at_once(blocks, threads):
    device = CpuDevice(threads=blocks)
    device.kernel(PROBES, "meet")(blocks, threads, counters := device.zeros(2, int32))
    return int(device.to_host(counters)[1])


def test_large_thread_blocks_leave_stacks_for_the_workers_of_later_launches():
    """Sixteen helpers with 1,024 threads each take all the stacks that helpers may have."""
    script = "print([blocks_at_once(*each) for each in ((17, 1024), (20, 64), (9, 1024))])"
    assert in_a_new_process(script) == "[17, 20, 9]\n"


def overflow_each_stack():
    device = CpuDevice(threads=2)
    for block in (0, 1, 0, 1):
        with pytest.raises(KernelError, match=rf"it overflows its stack of 256 KiB \(in block \({block}, "):
            device.kernel(PROBES, "recurse")(2, 1, device.zeros(2, int32), block, 10**6)
    device.kernel(PROBES, "recurse")(2, 1, counters := device.zeros(2, int32), 1, 100)
    print(device.to_host(counters)[1])


def test_a_stack_overflow_fails_the_launch_and_not_the_process():
    assert in_a_new_process("overflow_each_stack()") == f"{sum(range(101))}\n"


def stop_a_block_that_prints():
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    device = CpuDevice(threads=2)
    with pytest.raises(KernelError, match="crashed on a bad address"):
        device.kernel(PROBES, "chatter")(2, 1, device.zeros(2, int32), None, 0)
    libc = ctypes.CDLL(None)
    with ThreadPoolExecutor(1) as third:
        os._exit(third.submit(libc.ftrylockfile, ctypes.c_void_p.in_dll(libc, "stdout")).result() != 0)


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at the C library's `stdout`")
def test_a_thread_block_that_is_stopped_in_printf_does_not_keep_the_lock_of_stdout():
    in_a_new_process("stop_a_block_that_prints()", PYTHONUNBUFFERED="")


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


@pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("groups", "files", "threads"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 48),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "6400000 100000"}, 48),
        ("0::/pod/box", {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 48),
        ("2:pids:/\n1:cpu:/box", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "50000"}, 4),
    ],
)
def test_else_it_is_the_cores_that_there_is_quota_for(monkeypatch, tmp_path, groups, files, threads):
    for name, text in (files | {"own": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr("cupyengine.device.cpu.device._OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("cupyengine.device.cpu.device._CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(48)))
    monkeypatch.delenv("CUPYENGINE_CPU_THREADS")
    assert CpuDevice().threads == threads
