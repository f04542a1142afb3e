"""The CUDA device: a thin layer over CuPy, whose arrays are plain `cupy.ndarray`."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import cupy
import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device.base import Array, Capabilities, Device, Shape, bytes_of
from cupyengine.device.cuda.dependent_launch import DependentLauncher
from cupyengine.device.cuda.nvrtc import include_options
from cupyengine.device.dtypes import HostArray
from cupyengine.device.kernel import DEPENDENT_LAUNCH, Compiled, Dim3
from cupyengine.device.source.signature import Signature
from cupyengine.device.source.sources import Source, first_errors
from cupyengine.errors import InputError, KernelError
from cupyengine.extras import how_to_install

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation
_STAGING_LIMIT = 2**22  # larger copies, such as weights, are not worth pinning
_HEADROOM = 2**29  # for graphs, cuBLAS's workspace and kernels loaded later
_STAND_IN = "stand-in"  # how the tests' driver begins the names of its cards, which are emulated


class CudaKernel:
    def __init__(self, card: Any, stream: Any, source: Source, signature: Signature) -> None:
        self._card, self._stream, self._signature = card, stream, signature
        self._text, self._sizes = source.text, dict[str, int]()
        # With -lineinfo, compute-sanitizer and Nsight name the source's lines.
        options = self._options = (*source.options, *include_options(), "-lineinfo")
        # Before CuPy 14.3, a module with name expressions is never cached on disk.
        names = None if signature.extern_c else [signature.name]
        with card:
            try:
                self._module = cupy.RawModule(code=source.text, options=options, name_expressions=names)
                self._function = self._module.get_function(signature.name)
            except cupy.cuda.compiler.CompileException as error:
                raise KernelError(f"{source.path} does not compile:\n{first_errors(str(error))}") from None
            self.static_shared: int = self._function.shared_size_bytes
            self.max_threads: int = self._function.max_threads_per_block
            self._shared_allowed: int = self._function.max_dynamic_shared_size_bytes
            self._launch = self._function
            if DEPENDENT_LAUNCH in source.defines:
                self._launch = DependentLauncher(card, stream, self._function, len(signature.parameters))

    def launch(self, grid: Dim3, block: Dim3, shared: int, arguments: Sequence[Any]) -> None:
        with self._card, self._stream:
            if shared > self._shared_allowed:
                # Never lowered: CuPy gives every engine in the process the same function.
                self._shared_allowed = max(shared, self._function.max_dynamic_shared_size_bytes)
                self._function.max_dynamic_shared_size_bytes = self._shared_allowed
            self._launch(grid, block, tuple(arguments), shared_mem=shared)

    def constant(self, name: str) -> Any:
        with self._card, self._stream:
            if name not in self._sizes:
                self._sizes[name] = self._size_of(name)
            memory = self._module.get_global(self._signature.mangled(name))
            return cupy.ndarray((self._sizes[name],), np.uint8, memory)

    def _size_of(self, name: str) -> int:
        """CuPy does not give a symbol's size. It is asked only when needed, as an `#if` may leave one out."""
        size = f"sizeof({self._signature.qualified(name)})"
        code = f'{self._text}\nextern "C" {{ __device__ unsigned long long symbol_size = {size}; }}\n'
        module = cupy.RawModule(code=code, options=self._options)
        return int(cupy.ndarray((1,), np.uint64, module.get_global("symbol_size")).get()[0])


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        self._card = cupy.cuda.Device(index)
        with self._card:
            self._stream = cupy.cuda.Stream()  # the default stream cannot be captured
            self._free_at_start = cupy.cuda.runtime.memGetInfo()[0]
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        description = properties["name"].decode()
        # CUDA 13 has the memory clock only as an attribute. Data moves on both of its edges.
        clock_khz, bus_bits, l2_bytes = (
            cupy.cuda.runtime.deviceGetAttribute(attribute, index)
            for attribute in (
                cupy.cuda.runtime.cudaDevAttrMemoryClockRate,
                cupy.cuda.runtime.cudaDevAttrGlobalMemoryBusWidth,
                cupy.cuda.runtime.cudaDevAttrL2CacheSize,
            )
        )
        capabilities = Capabilities(
            arch=properties["major"] * 10 + properties["minor"],
            multiprocessors=properties["multiProcessorCount"],
            shared_per_block=properties["sharedMemPerBlockOptin"],
            shared_per_multiprocessor=properties["sharedMemPerMultiprocessor"],
            l2_bytes=l2_bytes,
            peak_bandwidth=2 * clock_khz * 1000 * bus_bits / 8,
            emulated=description.startswith(_STAND_IN),
            cupy=True,
        )
        super().__init__(f"cuda:{index}", description, capabilities)
        self._in_flight: deque[tuple[Any, Any]] = deque()

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._card, self._stream:
            yield

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        nbytes = bytes_of(shape, dtype)
        with self._card:
            try:
                # Not from CuPy's pool: steps allocate nothing, and a dropped array goes back to the card.
                memory = cupy.cuda.Memory(max(nbytes, 1))
            except cupy.cuda.runtime.CUDARuntimeError as error:
                raise self._out_of_memory(nbytes) if error.status == _OUT_OF_MEMORY else error from None
            array: Array = cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0))
        return array

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        with self._card:
            _pointer(array).memset_async(0, array.nbytes, self._stream)
        return array

    def holds(self, value: object) -> bool:
        return isinstance(value, cupy.ndarray) and value.data.device_id == self._card.id

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        try:
            with self._card:
                _ = self._card.cublas_handle  # CuPy would load cuBLAS only in the first step
        except ImportError:
            raise InputError(
                f"cuBLAS is not installed; {how_to_install('cuda12')} (or cuda13), or set `linear: skinny`"
            ) from None
        transposed = cupy.transpose(weight)

        def multiply(x: Array, out: Array) -> None:
            self.launches += 1
            with self._card, self._stream:
                cupy.matmul(x, transposed, out=out)

        return multiply

    def elapsed(self, work: Callable[[], object]) -> float:
        with self.active():
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            start.record(self._stream)
            work()
            end.record(self._stream)
            end.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, end)) / 1000

    def cache_budget(self, utilization: float) -> int:
        with self._card:
            free, total = cupy.cuda.runtime.memGetInfo()
        return int(min(utilization * total - (self._free_at_start - free), free - _HEADROOM))

    def _compile(self, source: Source, signature: Signature) -> Compiled:
        return CudaKernel(self._card, self._stream, source, signature)

    def _write(self, array: Array, host: HostArray) -> None:
        host = np.ascontiguousarray(host)
        with self._card:
            if host.nbytes > _STAGING_LIMIT:
                _pointer(array).copy_from_host_async(host.ctypes.data, host.nbytes, self._stream)
                self._stream.synchronize()
            elif host.nbytes:
                pinned = self._pinned(host.nbytes)
                pinned[:] = host.reshape(-1).view(np.uint8)
                _pointer(array).copy_from_host_async(pinned.ctypes.data, host.nbytes, self._stream)
                self._hold_until_copied(pinned)

    def _read(self, array: Array) -> Callable[[], HostArray]:
        shape, dtype = array.shape, array.dtype
        with self._card:
            large = array.nbytes > _STAGING_LIMIT
            target = np.empty(array.nbytes, np.uint8) if large else self._pinned(array.nbytes)
            _pointer(array).copy_to_host_async(target.ctypes.data, array.nbytes, self._stream)
            copied = self._hold_until_copied(target)

        def wait() -> HostArray:
            copied.synchronize()
            return target.view(dtype).reshape(shape).copy()

        return wait

    def _copy(self, target: Array, source: Array) -> None:
        with self._card:
            _pointer(target).copy_from_device_async(_pointer(source), source.nbytes, self._stream)

    def _capture(self, work: Callable[[], object]) -> Callable[[], None]:
        card, stream = self._card, self._stream
        with card, stream:
            stream.begin_capture()
            try:
                work()
            except BaseException:
                with suppress(cupy.cuda.runtime.CUDARuntimeError):  # the first error says more
                    stream.end_capture()
                raise
            graph = stream.end_capture()

        def replay() -> None:
            with card:
                graph.launch(stream)

        return replay

    def _pinned(self, nbytes: int) -> HostArray:
        while self._in_flight and self._in_flight[0][0].done:
            self._in_flight.popleft()
        return np.frombuffer(cupy.cuda.alloc_pinned_memory(max(nbytes, 1)), np.uint8, nbytes)

    def _hold_until_copied(self, host: HostArray) -> Any:
        """Keeps `host` out of CuPy's pinned pool while its copy is in flight."""
        copied = cupy.cuda.Event(disable_timing=True)
        copied.record(self._stream)
        self._in_flight.append((copied, host))
        return copied


def _pointer(array: Any) -> Any:
    return array.data
