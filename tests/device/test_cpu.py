"""The CPU device is as strict as a GPU, and its kernel cache can be trusted."""

import mmap
import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cupyengine.device import float32, int32
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from cupyengine.errors import InputError, KernelError

SOURCE = """
#include "step.cuh"
__global__ void add(int* x, int amount) { x[blockIdx.x] += amount * STEP; }
__global__ void neighbour(float* out, bool barrier) {
  __shared__ float tile[64];
  tile[threadIdx.x] = threadIdx.x;
  if (barrier) __syncthreads();
  out[threadIdx.x] = tile[63 - threadIdx.x];
}
__global__ void widen(int* x) { x[0] = char(x[0] + 255); }
__global__ void stuck(int* x) {
  if (threadIdx.x < 16) *x = __shfl_sync(0xffffffff, 1, 0); else __syncthreads();
}
"""


def write_sources(folder, step=1):
    (folder / "step.cuh").write_text(f"constexpr int STEP = {step};\n")
    (folder / "kernels.cu").write_text(SOURCE)
    return folder / "kernels.cu"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("cpu"))


@pytest.mark.parametrize(
    "misuse", [np.asarray, np.sum, bool, lambda a: a + 1, lambda a: np.ones(4) * a, lambda a: a[[0, 1]]]
)
def test_arrays_are_opaque(cpu, misuse):
    with pytest.raises(TypeError):
        misuse(cpu.zeros(4, float32))


def test_fresh_memory_is_nan_unless_opted_out(cpu):
    assert np.isnan(cpu.to_host(cpu.empty((2, 3), float32))).all()
    clean = CpuDevice(poison=False)
    assert not np.isnan(clean.to_host(clean.empty(3, float32))).any()


@pytest.mark.skipif(sys.platform != "linux", reason="static shared memory is poisoned only on Linux")
def test_a_missing_barrier_reads_nan_in_either_order(cpu, path):
    for device, early in ((cpu, slice(0, 32)), (CpuDevice(reverse=True), slice(32, 64))):
        kernel, out = device.kernel(path, "neighbour"), device.empty(64, float32)
        kernel(1, 64, out, True)
        assert device.to_host(out).tolist() == list(range(63, -1, -1))
        kernel(1, 64, out, False)
        assert np.isnan(device.to_host(out)[early]).all()


def test_char_is_signed(cpu, path):
    x = cpu.zeros(1, int32)
    cpu.kernel(path, "widen")(1, 1, x)
    assert cpu.to_host(x) == -1


def test_a_deadlock_is_an_error_and_the_device_goes_on(cpu, path):
    x = cpu.zeros(1, int32)
    with pytest.raises(KernelError, match="never reach"):
        cpu.kernel(path, "stuck")(1, 32, x)
    cpu.kernel(path, "add")(1, 1, x, 2)
    assert cpu.to_host(x) == 2


def test_a_graph_freezes_scalars_and_grids_and_runs_only_when_replayed(device, path):
    add, x, sizes = device.kernel(path, "add"), device.zeros(3, int32), {"grid": 2, "amount": 5}
    graph = device.capture(lambda: add(sizes["grid"], 1, x, sizes["amount"]))
    assert device.to_host(x).tolist() == [0, 0, 0]
    sizes.update(grid=3, amount=1)
    before = device.launches
    graph.replay()
    graph.replay()
    assert (device.to_host(x).tolist(), device.launches - before) == ([10, 10, 0], 2)


@pytest.mark.parametrize(
    ("work", "what"),
    [
        (lambda d, x, gemm: d.empty(1, int32), "allocation"),
        (lambda d, x, gemm: d.to_host(x), "a copy to the host"),
        (lambda d, x, gemm: d.write(x, np.zeros((1, 1), float32)), "a copy from the host"),
        (lambda d, x, gemm: gemm(x, x), "library GEMM"),
    ],
)
def test_capture_refuses_what_cupy_refuses(cpu, work, what):
    x = cpu.zeros((1, 1), float32)
    gemm = cpu.gemm(x)
    with pytest.raises(KernelError, match=f"{what} is not allowed while a graph is being captured"):
        cpu.capture(lambda: work(cpu, x, gemm))


def test_a_graph_does_not_keep_its_arrays(cpu, path):
    add, arrays = cpu.kernel(path, "add"), [cpu.zeros(1, int32)]
    graph = cpu.capture(lambda: add(1, 1, arrays[0], 1))
    arrays.clear()
    with pytest.raises(KernelError, match="has been freed"):
        graph.replay()


def test_an_edited_header_takes_effect(tmp_path):
    for step in (3, 4):
        device = CpuDevice()
        x = device.zeros(1, int32)
        device.kernel(write_sources(tmp_path, step), "add")(1, 1, x, 1)
        assert device.to_host(x) == step


def test_two_processes_fill_the_cache_at_once_and_a_damaged_entry_is_rebuilt(tmp_path):
    script = (
        "import sys; from cupyengine.device import open_device;"
        "d = open_device('cpu'); x = d.zeros(1, 'int32');"
        "d.kernel(sys.argv[1], 'add')(1, 1, x, 6); print(d.to_host(x)[0])"
    )
    command = [sys.executable, "-c", script, write_sources(tmp_path)]
    env = os.environ | {"CUPYENGINE_CACHE": str(tmp_path / "cache")}
    racing = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in racing] == ["6\n", "6\n"]

    libraries = list((tmp_path / "cache").glob("*.so"))
    assert libraries
    for library in libraries:
        library.write_bytes(library.read_bytes()[:2000])
    assert subprocess.run(command, env=env, capture_output=True, text=True).stdout == "6\n"


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="for x86-64 Linux")
def test_a_compiler_with_the_defaults_of_arm_linux_changes_nothing(tmp_path):
    """There `char` is unsigned, and thread-local variables are reached through descriptors."""
    if is_clang(find_compiler()):
        pytest.skip("only the latest Clangs have descriptors on x86-64")
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\nexec "{find_compiler()}" -funsigned-char -mtls-dialect=gnu2 "$@"\n')
    compiler.chmod(0o755)
    # A process of its own, since the loader treats the first few small libraries differently.
    script = (
        "import sys; from cupyengine.device import open_device;"
        "d = open_device('cpu'); x, out = d.zeros(1, 'int32'), d.zeros(64, 'float32');"
        "d.kernel(sys.argv[1], 'neighbour')(1, 64, out, False); d.kernel(sys.argv[1], 'widen')(1, 1, x);"
        "print(d.to_host(out)[0], d.to_host(x)[0])"
    )
    command = [sys.executable, "-c", script, write_sources(tmp_path)]
    env = os.environ | {"CXX": str(compiler), "CUPYENGINE_CACHE": str(tmp_path / "cache")}
    assert subprocess.check_output(command, env=env, text=True) == "nan -1\n"


def test_a_compiler_that_is_named_must_exist(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(InputError, match="CXX names 'no-such-compiler'"):
        CpuDevice()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems fill it")
def test_a_large_fresh_array_is_nan_and_takes_no_memory_until_it_is_written(cpu):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    before, count = resident(), 2**26 + 3
    first, second = cpu.empty(count, float32), cpu.empty(count, float32)
    cpu.write(first[:2], np.ones(2, float32))
    assert resident() - before < first.nbytes / 4
    assert cpu.to_host(first[:2]).tolist() == [1, 1]
    for unwritten in (first[2:9], first[2**20 : 2**20 + 2], first[-9:], second[:9]):
        assert np.isnan(cpu.to_host(unwritten)).all()
