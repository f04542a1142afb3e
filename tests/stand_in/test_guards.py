"""The stand-in refuses what a real driver does, and hides no fault by running work early.

These call CuPy directly, since the engine's launcher would refuse most of it first.
"""

import ctypes
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from cupyengine.device import open_device
from tests import stand_in
from tests.commands import ROOT

SOURCE = """
extern "C" __global__ void add(float* x, float amount) { *x += amount; }
extern "C" __global__ void __launch_bounds__(64) bounded() {}
extern "C" __global__ void greedy(float* x) {  // it keeps 100 values in registers
  volatile float* memory = x;
  float kept[100];
  for (int i = 0; i < 100; ++i) kept[i] = memory[i];
  for (int i = 0; i < 100; ++i) memory[i] = kept[99 - i];
}
""".replace("  for", "  #pragma unroll\n  for")
ONE = (1,)


@pytest.fixture
def cupy(gpu):
    return sys.modules["cupy"]


@pytest.fixture
def stream(cupy):
    with cupy.cuda.Stream() as stream:
        yield stream


@pytest.fixture
def kernel(cupy):
    return cupy.RawModule(code=SOURCE).get_function


@pytest.fixture
def x(cupy, stream):
    """One float32 zero, outside CuPy's pool."""
    array = cupy.ndarray(ONE, np.float32, cupy.cuda.MemoryPointer(cupy.cuda.Memory(4), 0))
    array.set(np.zeros(1, np.float32))
    stream.synchronize()
    return array


def peek(array):
    """What the memory holds now, with no waiting."""
    return ctypes.c_float.from_address(array.data.ptr).value


def refused(status, reason=""):
    return pytest.raises(RuntimeError, match=f"cudaError{status}: the stand-in driver refuses .*{reason}")


def test_an_unknown_call_fails_by_name(cupy, capfd):
    with refused("NotSupported", "cudaMallocManaged"):
        cupy.cuda.runtime.mallocManaged(4)
    with refused("NotSupported", "cuModuleLoad:"):
        cupy.cuda.driver.moduleLoad("kernel.cubin")
    with refused("NotSupported", "cudaDevAttrEccEnabled"):
        cupy.cuda.runtime.deviceGetAttribute(cupy.cuda.runtime.cudaDevAttrEccEnabled, 0)
    with pytest.raises(RuntimeError, match="CUBLAS_STATUS_NOT_SUPPORTED"):
        cupy.cuda.cublas.sscal(cupy.cuda.Device().cublas_handle, 0, 0, 0, 1)
    assert "cublasSscal" in capfd.readouterr().err


def test_work_runs_only_as_far_as_something_waits(cupy, stream, kernel, x):
    first = cupy.cuda.Event()
    kernel("add")(ONE, ONE, (x, np.float32(1)))
    first.record()
    kernel("add")(ONE, ONE, (x, np.float32(2)))
    assert (peek(x), first.done, stream.done) == (0, False, False)
    first.synchronize()
    assert (peek(x), first.done, stream.done) == (1, True, False)
    stream.synchronize()
    assert (peek(x), stream.done) == (3, True)


def test_a_pinned_buffer_that_is_reused_too_early_shows(cupy, stream, x):
    pinned, pageable = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.float32, 1), np.empty(1, np.float32)
    for host, arrives in ((pinned, 2), (pageable, 1)):
        host[0] = 1
        x.data.copy_from_host_async(host.ctypes.data, 4, stream)
        host[0] = 2
        assert x.get() == arrives


def test_streams_are_ordered_only_by_events_and_the_default_stream(cupy, stream, kernel, x):
    other = cupy.cuda.Stream()
    kernel("add")(ONE, ONE, (x, np.float32(1)))
    assert x.get(other) == 0
    other.wait_event(stream.record())
    assert x.get(other) == 1
    kernel("add")(ONE, ONE, (x, np.float32(1)))
    assert x.get(cupy.cuda.Stream.null) == 2


@pytest.mark.parametrize(
    ("rest", "given"),
    [([1.0], "8, 8"), ([np.float16(1)], "8, 2"), ([], "8"), ([np.float32(1)] * 2, "8, 4, 4")],
)
def test_arguments_of_the_wrong_size_or_number(gpu, tmp_path, rest, given):
    (path := tmp_path / "add.cu").write_text(SOURCE)
    device = open_device("cuda")
    unchecked = device.kernel(path, "add")._compiled
    with refused("InvalidValue", rf"add has parameters of \[8, 4\] bytes, but got \[{given}\]"):
        unchecked.launch((1, 1, 1), (1, 1, 1), 0, [device.zeros(1, np.float32), *rest])


@pytest.mark.parametrize(
    ("name", "grid", "block", "status"),
    [
        ("add", (1, 65536), ONE, "InvalidValue"),
        ("add", ONE, (1, 1, 65), "InvalidValue"),
        ("add", ONE, (33, 32), "InvalidValue"),
        ("bounded", ONE, (65,), "LaunchOutOfResources"),
        ("greedy", ONE, (1024,), "LaunchOutOfResources"),
    ],
)
def test_launch_limits(kernel, x, name, grid, block, status):
    with refused(status, name):
        kernel(name)(grid, block, (x, np.float32(1)))


@pytest.mark.parametrize(("index", "most"), [(0, 227 * 1024), (1, 64 * 1024)])
def test_shared_memory_above_48_kib_must_be_asked_for_and_fit_the_card(cupy, index, most):
    with cupy.cuda.Device(index):
        bounded = cupy.RawModule(code=SOURCE + "// its own limit").get_function("bounded")
        with refused("InvalidValue", "allowed 49152 bytes"):
            bounded(ONE, ONE, (), shared_mem=49153)
        with refused("InvalidValue", f"the card has {most} bytes"):
            bounded.max_dynamic_shared_size_bytes = most + 1
        bounded.max_dynamic_shared_size_bytes = most
        bounded(ONE, ONE, (), shared_mem=most)
        cupy.cuda.runtime.deviceSynchronize()


def test_memory_is_fresh_with_nan_and_copies_stay_inside_it(cupy, stream, x):
    assert np.isnan(cupy.ndarray(ONE, np.float32, cupy.cuda.MemoryPointer(cupy.cuda.Memory(4), 0)).get())
    with refused("InvalidValue", "5 bytes at"):
        x.data.memset_async(0, 5, stream)
    with refused("InvalidValue", "8 bytes at"):
        x.data.copy_to_host_async(np.empty(2, np.float32).ctypes.data, 8, stream)


def test_work_must_go_to_the_current_card(cupy, stream, x):
    with cupy.cuda.Device(1), refused("InvalidResourceHandle", "not the current one"):
        cupy.cuda.runtime.memsetAsync(x.data.ptr, 0, 4, stream.ptr)


def test_a_graph_freezes_its_arguments_and_faults_on_freed_memory(cupy, stream, kernel, x):
    add, memory = kernel("add"), cupy.cuda.Memory(4)
    graphs = []
    for address in (x.data.ptr, memory.ptr):
        stream.begin_capture()
        add(ONE, ONE, (np.uint64(address), np.float32(2)))
        graphs.append(stream.end_capture())
    assert x.get() == 0
    graphs[0].launch()
    graphs[0].launch()
    assert x.get() == 4
    del memory
    graphs[1].launch()
    for _ in range(2):  # as on a card, the fault stays
        with refused("LaunchFailure", "bad address"):
            stream.synchronize()


FORBIDDEN = {
    "waiting for the stream": lambda cuda, stream: cuda.runtime.streamSynchronize(stream.ptr),
    "waiting for the device": lambda cuda, stream: cuda.runtime.deviceSynchronize(),
    "an earlier call": lambda cuda, stream: stream.done or stream.record(),  # CuPy hides a query's error
    "using the default stream": lambda cuda, stream: cuda.Event().record(cuda.Stream.null),
    "recorded during capture": lambda cuda, stream: stream.record().synchronize(),
    "allocation": lambda cuda, stream: cuda.Memory(4),
}


@pytest.mark.parametrize("what", FORBIDDEN)
def test_what_capture_forbids_also_invalidates_it(cupy, stream, what):
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
    with refused(r"\w*Capture\w+", what):
        FORBIDDEN[what](cupy.cuda, stream)
    with refused("StreamCaptureInvalidated"):
        stream.record()
    with refused("StreamCaptureInvalidated"):
        stream.end_capture()


def test_a_capture_needs_a_stream_of_its_own(cupy, stream):
    with refused("StreamCaptureUnsupported", "default stream"):
        cupy.cuda.runtime.streamBeginCapture(0)
    stream.begin_capture()
    with refused("IllegalState", "already"):
        stream.begin_capture()
    stream.end_capture()


def test_cupys_own_kernels_run(cupy, stream):
    host = np.arange(40, dtype=np.float32).reshape(5, 8)
    np.testing.assert_array_equal((cupy.asarray(host).T + 1).get(), host.T + 1)
    assert cupy.asarray(host).sum() == 780


def test_ctrl_c_is_not_lost_inside_a_call(gpu, stream):
    interrupts = [signal.SIGINT]
    gpu.stream(stream.ptr).submit(lambda: interrupts and signal.raise_signal(interrupts.pop()))
    with pytest.raises(KeyboardInterrupt):
        stream.synchronize()
        for _ in range(6000):
            time.sleep(0.01)


@pytest.mark.slow
def test_a_command_is_told_that_it_has_no_gpu(gpu):
    """Outside a test's own stand-in, as a user starts it."""
    plain = {name: value for name, value in os.environ.items() if name not in stand_in.environment("")}
    plugins = [sys.executable, "-m", "cupyengine", "plugins"]
    command = [sys.executable, "-m", "tests.stand_in", "--card=t4", "--", *plugins]
    ran = subprocess.run(command, cwd=ROOT, env=plain, capture_output=True, text=True, check=True)
    assert ran.stderr.startswith("This is no GPU.")
    assert ran.stdout.startswith("Device: cuda:0 (stand-in for a T4, not a GPU)")
