"""A strict stand-in for CuPy, with the emulator as its GPU.

Work is queued, and done only when someone waits, so a buffer that is reused too early shows. Calls must
be made on the right card and stream, and it refuses in a capture what CuPy does.
"""

import ctypes
import hashlib
import re
import weakref
from types import SimpleNamespace

import numpy as np

from cupyengine.device.cpu.array import CpuArray
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.errors import KernelError

TOTAL_MEMORY = 2**30
PROPERTIES = {
    "name": b"Double",
    "major": 9,
    "minor": 0,
    "multiProcessorCount": 4,
    "sharedMemPerBlockOptin": 227 * 1024,
    "sharedMemPerMultiprocessor": 228 * 1024,
}


class Gpu:
    def __init__(self, folder):
        self.folder, self.emulator = folder, CpuDevice()
        self.cards, self.streams, self.queue, self.recording = [], [], [], None
        self.memories, self.pinned, self.modules = weakref.WeakSet(), [], []
        self.syncs = self.allocations = 0
        self.has_cublas = True

    def enqueue(self, stream, work, *, capturable=False):
        assert self.cards, "the card is not current"
        assert isinstance(stream, Stream), "the default stream was used"
        if self.recording is None:
            self.queue.append(work)
        elif capturable:
            self.recording.append(work)
        else:
            raise RuntimeError("not allowed during stream capture")

    def drain(self, until=lambda: False):
        while self.queue and not until():
            self.queue.pop(0)()


gpu = None  # set by the test


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class CompileException(Exception):
    pass


class Device:
    def __init__(self, device):
        self.id = device

    @property
    def cublas_handle(self):
        assert gpu.cards
        if not gpu.has_cublas:
            raise ImportError("libcublas")
        return 1

    def __enter__(self):
        gpu.cards.append(self)

    def __exit__(self, *exception):
        gpu.cards.pop()


class Stream:
    def __init__(self):
        assert gpu.cards

    def __enter__(self):
        assert gpu.cards
        gpu.streams.append(self)

    def __exit__(self, *exception):
        gpu.streams.pop()

    def synchronize(self):
        gpu.syncs += 1
        gpu.drain()

    def begin_capture(self):
        assert gpu.recording is None
        gpu.recording = []

    def end_capture(self):
        graph, gpu.recording = Graph(gpu.recording), None
        return graph


class Graph:
    def __init__(self, recorded):
        self._recorded = recorded

    def launch(self, stream):
        for work in self._recorded:
            gpu.enqueue(stream, work)


class Event:
    def __init__(self, *, disable_timing=False):
        self._timed, self._done = not disable_timing, True

    @property
    def done(self):
        return self._done

    def record(self, stream):
        self._done = False
        gpu.enqueue(stream, lambda: setattr(self, "_done", True))

    def synchronize(self):
        gpu.drain(until=lambda: self._done)


def get_elapsed_time(start_event, end_event):
    assert start_event.done and end_event.done and start_event._timed and end_event._timed
    return 2.5


class Memory:
    def __init__(self, size):
        assert gpu.cards and gpu.recording is None and size > 0
        if size > memGetInfo()[0]:
            raise CUDARuntimeError(2)
        raw = np.full(size + 256, 0xFF, np.uint8)
        self._bytes = raw[-raw.ctypes.data % 256 :][:size]
        gpu.memories.add(self)
        gpu.allocations += 1


def host_bytes(address, size):
    assert type(address) is int
    return (
        np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        if size
        else np.empty(0, np.uint8)
    )


class MemoryPointer:
    device_id = 0

    def __init__(self, mem, offset):
        self._memory, self._bytes = mem, mem._bytes[offset:]

    def memset_async(self, value, size, stream):
        target = self._bytes[:size]
        gpu.enqueue(stream, lambda: target.fill(value))

    def copy_from_host_async(self, mem, size, stream):
        target = self._bytes[:size]
        gpu.enqueue(stream, lambda: np.copyto(target, host_bytes(mem, size)))

    def copy_from_device_async(self, src, size, stream):
        target, source = self._bytes[:size], src._bytes[:size]
        gpu.enqueue(stream, lambda: np.copyto(target, source), capturable=True)

    def copy_to_host_async(self, mem, size, stream):
        source = self._bytes[:size]
        gpu.enqueue(stream, lambda: np.copyto(host_bytes(mem, size), source))


def alloc_pinned_memory(size):
    """As CuPy's pool does, it hands a buffer out again as soon as nothing refers to it."""
    entry = next((entry for entry in gpu.pinned if entry[0]() is None and len(entry[1]) >= size), None)
    if entry is None:
        gpu.pinned.append(entry := [None, bytearray(size)])
    handle = (ctypes.c_uint8 * size).from_buffer(entry[1])
    entry[0] = weakref.ref(handle)
    return handle


class ndarray(CpuArray):
    __slots__ = ("_memory",)

    def __init__(self, shape, dtype, memptr):
        nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
        super().__init__(memptr._bytes[:nbytes].view(dtype).reshape(shape))
        self._memory = memptr._memory

    def _derive(self, plain):
        view = object.__new__(ndarray)
        CpuArray.__init__(view, plain._host)
        view._memory = self._memory
        return view

    @property
    def data(self):
        return MemoryPointer(self._memory, self._host.ctypes.data - self._memory._bytes.ctypes.data)

    def __getitem__(self, index):
        return self._derive(super().__getitem__(index))

    def reshape(self, *shape):
        return self._derive(super().reshape(*shape))

    def view(self, dtype):
        return self._derive(super().view(dtype))

    def get(self):
        gpu.drain()
        return self._host.copy()


def transpose(a):
    return a._derive(CpuArray(a._host.T))


def matmul(x1, x2, *, out):
    assert x1.dtype == x2.dtype == out.dtype and len(x1.shape) == len(x2.shape) == 2
    a, b, c = x1._host, x2._host, out._host
    gpu.enqueue(gpu.streams[-1], lambda: np.copyto(c, (a.astype("f4") @ b.astype("f4")).astype(c.dtype)))


class RawModule:
    def __init__(self, *, code, options, name_expressions):
        assert type(options) is tuple
        self._code, self._names = code, name_expressions
        self._defines = dict(option.removeprefix("-D").split("=") for option in options)
        gpu.modules.append(self)

    def get_function(self, name):
        assert gpu.cards
        assert name in (self._names or ()) or re.search(rf'extern "C"[^;{{]*\b{name}\(', self._code), (
            "a mangled name"
        )
        path = gpu.folder / f"{hashlib.sha256(self._code.encode()).hexdigest()}.cu"
        path.write_text(self._code)
        try:
            self._kernel = gpu.emulator.kernel(path, name, self._defines)
        except KernelError as error:
            raise CompileException(str(error)) from None
        return RawKernel(self._kernel)

    def get_global(self, name):
        assert re.search(rf"\b{name}\b", self._code)
        found = self._kernel._compiled.constant(name.removeprefix("sizeof_"))._host
        if name.startswith("sizeof_"):
            found = np.array([found.nbytes], np.uint64).view(np.uint8)
        return MemoryPointer(SimpleNamespace(_bytes=found), 0)


class RawKernel:
    shared_size_bytes, max_threads_per_block, max_dynamic_shared_size_bytes = 0, 1024, 48 * 1024

    def __init__(self, kernel):
        self._kernel = kernel

    def __call__(self, grid, block, args, *, shared_mem):
        assert type(grid) is type(block) is type(args) is tuple
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        for parameter, value in zip(self._kernel.signature.parameters, args, strict=True):
            assert (
                isinstance(value, ndarray | None)
                if parameter.pointer
                else value.nbytes == parameter.dtype.itemsize
            )
        values = [CpuArray(value._host) if isinstance(value, ndarray) else value for value in args]
        launch = self._kernel._compiled.launch
        gpu.enqueue(gpu.streams[-1], lambda: launch(grid, block, shared_mem, values), capturable=True)


def memGetInfo():
    assert gpu.cards
    return TOTAL_MEMORY - sum(memory._bytes.nbytes for memory in gpu.memories), TOTAL_MEMORY


__version__ = "14.2.0"

cuda = SimpleNamespace(
    Device=Device,
    Event=Event,
    Memory=Memory,
    MemoryPointer=MemoryPointer,
    Stream=Stream,
    alloc_pinned_memory=alloc_pinned_memory,
    get_elapsed_time=get_elapsed_time,
    compiler=SimpleNamespace(CompileException=CompileException),
    nvrtc=SimpleNamespace(getVersion=lambda: (12, 9)),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        cudaDevAttrMemoryClockRate=36,
        cudaDevAttrGlobalMemoryBusWidth=37,
        cudaDevAttrL2CacheSize=38,
        deviceGetAttribute=lambda attrib, device: {36: 2_619_000, 37: 5120, 38: 50 * 2**20}[attrib],
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: PROPERTIES,
        memGetInfo=memGetInfo,
    ),
)
