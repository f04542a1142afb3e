"""The calls of CUDA's runtime and driver APIs that CuPy makes, under their own names.

Every argument arrives as an integer, so a result is written through its address.
"""

import ctypes
import functools
import itertools
import threading
from collections import Counter

from cuda.bindings import driver, runtime

from tests.stand_in.cards import MODELS
from tests.stand_in.errors import Refused
from tests.stand_in.memory import Memory, Region, fill
from tests.stand_in.modules import Function, Module
from tests.stand_in.streams import Capture, Card, Event, Stream

_CUDA_VERSION = 12090
_DEFAULT_STREAMS = (0, 1)  # the null handle, and cudaStreamLegacy
_KINDS = runtime.cudaMemcpyKind


def put(address, value, kind=ctypes.c_size_t):
    kind.from_address(address).value = value


put_int = functools.partial(put, kind=ctypes.c_int)


class Driver:
    """Owns the cards, their memory, and the object behind each handle. It counts its calls, for tests."""

    def __init__(self, models):
        self.cards = [Card(index, MODELS[name]) for index, name in enumerate(models)]
        self.memory = Memory()
        self.calls = Counter()
        self._objects, self._handles = {}, itertools.count(0x1000, 0x10)
        self._thread = threading.local()

    @property
    def card(self):
        return self.cards[getattr(self._thread, "index", 0)]

    def new_handle(self, address, value):
        self._objects[handle := next(self._handles)] = value
        put(address, handle)
        return handle

    def lookup(self, handle, *, destroy=False):
        if handle not in self._objects:
            raise Refused("InvalidResourceHandle", f"{handle:#x} is not a live handle")
        return self._objects.pop(handle) if destroy else self._objects[handle]

    def stream(self, handle):
        return self.card.default_stream if handle in _DEFAULT_STREAMS else self.lookup(handle)

    def submit(self, handle, work):
        """CUDA needs the stream's card to be current only for a launch. This asks it of all work."""
        stream = self.stream(handle)
        if stream.card is not self.card:
            raise Refused("InvalidResourceHandle", "the stream's card is not the current one")
        stream.submit(work)

    # Cards

    def cudaDriverGetVersion(self, version):
        put_int(version, _CUDA_VERSION)

    cudaRuntimeGetVersion = cudaDriverGetVersion

    def cudaGetLastError(self):
        """CuPy calls it to clear the error that it has just been given."""

    def cudaGetDeviceCount(self, count):
        put_int(count, len(self.cards))

    def cudaGetDevice(self, index):
        put_int(index, self.card.index)

    def cudaSetDevice(self, index):
        self._thread.index = self._card_at(index).index

    def cudaGetDeviceProperties(self, address, index):
        model, properties = self._card_at(index).model, runtime.cudaDeviceProp(address)
        ctypes.memset(address, 0, runtime.sizeof(runtime.cudaDeviceProp))
        properties.name = model.description.encode().ljust(256, b"\0")
        properties.totalGlobalMem = model.memory_bytes
        properties.major, properties.minor = divmod(model.capabilities.arch, 10)
        properties.multiProcessorCount = model.capabilities.multiprocessors
        properties.sharedMemPerBlockOptin = model.capabilities.shared_per_block
        properties.sharedMemPerMultiprocessor = model.capabilities.shared_per_multiprocessor

    def cudaDeviceGetAttribute(self, value, attribute, index):
        model, name = self._card_at(index).model, runtime.cudaDeviceAttr(attribute).name
        known = {
            "cudaDevAttrComputeCapabilityMajor": model.capabilities.arch // 10,
            "cudaDevAttrComputeCapabilityMinor": model.capabilities.arch % 10,
            "cudaDevAttrMultiProcessorCount": model.capabilities.multiprocessors,
            "cudaDevAttrMemoryClockRate": model.memory_clock_khz,
            "cudaDevAttrGlobalMemoryBusWidth": model.bus_bits,
            "cudaDevAttrL2CacheSize": model.l2_bytes,
        }
        put_int(value, _known(known, name))

    def cudaDeviceSynchronize(self):
        for stream in self.card.streams:
            stream.forbid_in_capture("waiting for the device")
        self.card.drain()
        self.card.require_no_fault()

    def _card_at(self, index):
        if not 0 <= index < len(self.cards):
            raise Refused("InvalidDevice", f"there is no card {index}")
        return self.cards[index]

    # Memory

    def cudaMemGetInfo(self, free, total):
        put(free, self.card.model.memory_bytes - self.card.used_bytes)
        put(total, self.card.model.memory_bytes)

    def cudaMalloc(self, pointer, nbytes):
        self._forbid_unless_relaxed("allocation")
        if self.card.used_bytes + nbytes > self.card.model.memory_bytes:
            raise Refused("MemoryAllocation", "out of memory")
        put(pointer, self.memory.allocate(nbytes, self.card))
        self.card.used_bytes += nbytes

    def cudaHostAlloc(self, pointer, nbytes, flags):
        self._forbid_unless_relaxed("allocation")
        put(pointer, self.memory.allocate(nbytes, None))

    def cudaFree(self, pointer):
        """It waits for the work that may use the memory. A fault in that is left for the next wait."""
        if not pointer:
            return
        self._forbid_unless_relaxed("freeing memory")
        region = self.memory.find(pointer)
        for card in [region.card] if region and region.card else self.cards:
            card.drain()
        region = self.memory.free(pointer)
        if region.card:
            region.card.used_bytes -= region.nbytes

    cudaFreeHost = cudaFree

    def cudaPointerGetAttributes(self, address, pointer):
        region, attributes = self.memory.find(pointer), runtime.cudaPointerAttributes(address)
        kind = "Unregistered" if not region else "Device" if region.card else "Host"
        attributes.type = getattr(runtime.cudaMemoryType, f"cudaMemoryType{kind}")
        attributes.device = (region.card or self.card).index if region else -2
        attributes.devicePointer = pointer if region else 0
        attributes.hostPointer = 0 if kind == "Device" else pointer

    def cudaMemsetAsync(self, pointer, value, nbytes, stream):
        self.memory.require(pointer, nbytes)
        self.submit(stream, lambda: fill(pointer, value, nbytes))

    def cudaMemcpyAsync(self, target, source, nbytes, kind, stream):
        """As in CUDA, pageable memory is read before the call returns, and written before it returns."""
        if kind in (_KINDS.cudaMemcpyHostToDevice, _KINDS.cudaMemcpyDeviceToDevice):
            self.memory.require(target, nbytes)
        if kind in (_KINDS.cudaMemcpyDeviceToHost, _KINDS.cudaMemcpyDeviceToDevice):
            self.memory.require(source, nbytes)
        at_once = not self.stream(stream).capture
        if at_once and not self.memory.find(source):
            source = ctypes.string_at(source, nbytes)
        self.submit(stream, lambda: ctypes.memmove(target, source, nbytes))
        if at_once and not self.memory.find(target):
            self.stream(stream).synchronize()

    def cudaMemcpy(self, target, source, nbytes, kind):
        self.cudaMemcpyAsync(target, source, nbytes, kind, 0)
        self.cudaStreamSynchronize(0)

    def _forbid_unless_relaxed(self, what):
        for stream in self.card.streams:
            if stream.capture and not stream.capture.relaxed:
                stream.forbid_in_capture(what)

    # Streams and events

    def cudaStreamCreateWithPriority(self, handle, flags, priority):
        self.new_handle(handle, Stream(self.card, blocking=not flags & runtime.cudaStreamNonBlocking))

    def cudaStreamDestroy(self, handle):
        stream = self.lookup(handle, destroy=True)
        stream.mark().reach()
        stream.card.streams.remove(stream)

    def cudaStreamSynchronize(self, stream):
        self.stream(stream).synchronize()

    def cudaStreamQuery(self, stream):
        self.stream(stream).forbid_in_capture("querying the stream")
        _require_reached(self.stream(stream).mark())

    def cudaStreamWaitEvent(self, stream, event, flags):
        if mark := self.lookup(event).mark():
            self.submit(stream, mark.wait)

    def cudaEventCreateWithFlags(self, handle, flags):
        self.new_handle(handle, Event(self.card, timed=not flags & runtime.cudaEventDisableTiming))

    def cudaEventRecord(self, event, stream):
        self.lookup(event).record(self.stream(stream))

    def cudaEventQuery(self, event):
        _require_reached(self.lookup(event).mark())

    def cudaEventSynchronize(self, event):
        if mark := self.lookup(event).mark():
            mark.wait()

    def cudaEventElapsedTime(self, milliseconds, *handles):
        start, end = events = list(map(self.lookup, handles))
        for event in events:
            if not (event.timed and event.mark()):
                raise Refused("InvalidResourceHandle", "the event has no timing, or was never recorded")
            _require_reached(event.mark())
        put(milliseconds, 1000 * (end.seconds - start.seconds), ctypes.c_float)

    def cudaEventDestroy(self, handle):
        self.lookup(handle, destroy=True)

    # Graphs, each a list of work

    def cudaStreamBeginCapture(self, stream, mode):
        if stream in _DEFAULT_STREAMS:
            raise Refused("StreamCaptureUnsupported", "the default stream cannot be captured")
        if self.stream(stream).capture:
            raise Refused("IllegalState", "the stream is already being captured")
        relaxed = mode == runtime.cudaStreamCaptureMode.cudaStreamCaptureModeRelaxed
        self.stream(stream).capture = Capture([], relaxed)

    def cudaStreamIsCapturing(self, stream, status):
        capture = self.stream(stream).capture
        put_int(status, 0 if not capture else 2 if capture.invalidated else 1)

    def cudaStreamEndCapture(self, handle, graph):
        stream = self.stream(handle)
        capture, stream.capture = stream.capture, None
        if not capture:
            raise Refused("IllegalState", "the stream is not being captured")
        if capture.invalidated:
            raise Refused("StreamCaptureInvalidated", "an earlier call has invalidated the capture")
        self.new_handle(graph, capture.work)

    def cudaGraphInstantiate(self, executable, graph, flags):
        self.new_handle(executable, self.lookup(graph))

    def cudaGraphLaunch(self, executable, stream):
        self.stream(stream).forbid_in_capture("launching a graph")
        for work in self.lookup(executable):
            self.submit(stream, work)

    cudaGraphDestroy = cudaGraphExecDestroy = cudaEventDestroy

    # Modules

    def cuModuleLoadData(self, handle, image):
        self.new_handle(handle, Module(self.card, image))

    def cuModuleUnload(self, handle):
        module = self.lookup(handle, destroy=True)
        if module.symbols:
            module.card.drain()  # a copy to one of them may be waiting
        for address in module.symbols:
            self.memory.remove(address)
        for function in module.functions:
            self.lookup(function, destroy=True)

    def cuModuleGetFunction(self, handle, module, name):
        module = self.lookup(module)
        module.functions.append(self.new_handle(handle, Function(module, ctypes.string_at(name).decode())))

    def cuModuleGetGlobal(self, pointer, size, module, name):
        module, name = self.lookup(module), ctypes.string_at(name).decode()
        try:
            address, nbytes = module.ptx.symbol(name)
        except KeyError:
            raise Refused("SymbolNotFound", f"the module has no variable {name}") from None
        module.symbols.add(address)
        self.memory.add(Region(address, nbytes, module.card))
        put(pointer, address)
        if size:
            put(size, nbytes)

    def cuFuncGetAttribute(self, value, attribute, function):
        function = self.lookup(function)
        known = {
            "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": function.max_threads,
            "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": function.static_shared,
            "CU_FUNC_ATTRIBUTE_NUM_REGS": function.registers,
            "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": function.max_dynamic_shared,
        }
        put_int(value, _known(known, driver.CUfunction_attribute(attribute).name))

    def cuFuncSetAttribute(self, function, attribute, value):
        known = {
            "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": self.lookup(function).allow_dynamic_shared
        }
        _known(known, driver.CUfunction_attribute(attribute).name)(value)

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra):
        function = self.lookup(function)
        if function.card is not self.card:
            raise Refused("InvalidResourceHandle", f"{function.name} was loaded on another card")
        self.submit(stream, function.launch((gx, gy, gz), (bx, by, bz), shared, parameters))

    def cuLaunchKernelEx(self, address, function, parameters, extra):
        """NVIDIA's own bindings read the structures."""
        config = driver.CUlaunchConfig(address)
        # `attrs` is the next field, but the bindings show only a list that was set through them.
        first = ctypes.c_size_t.from_address(config.hStream.getPtr() + 8).value
        for index in range(config.numAttrs):
            attribute = driver.CUlaunchAttribute(first + index * driver.sizeof(driver.CUlaunchAttribute))
            known = {
                "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION": self.lookup(
                    function
                ).allow_early_start
            }
            _known(known, attribute.id.name)(attribute.value.programmaticStreamSerializationAllowed)
        grid, block = ([getattr(config, f"{what}Dim{axis}") for axis in "XYZ"] for what in ("grid", "block"))
        self.cuLaunchKernel(
            function, *grid, *block, config.sharedMemBytes, int(config.hStream), parameters, extra
        )


def _known(values, name):
    if name not in values:
        raise Refused("NotSupported", f"it lacks {name}")
    return values[name]


def _require_reached(mark):
    if mark and not mark.reached:
        raise Refused("NotReady", "nothing has waited for that work yet")
