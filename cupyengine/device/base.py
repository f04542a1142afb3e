"""What both devices offer. Everything above this contract is one code path."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, cast

import numpy as np
from numpy.typing import DTypeLike

from cupyengine.device import dtypes
from cupyengine.device.dtypes import DType, HostArray
from cupyengine.device.kernel import DEPENDENT_LAUNCH, Compiled, Kernel
from cupyengine.device.source.signature import Signature, read_signature
from cupyengine.device.source.sources import Defines, Source, load_source
from cupyengine.errors import KernelError, NoRoom
from cupyengine.paths import CUDA_DIR

Shape: TypeAlias = int | tuple[int, ...]


def bytes_of(shape: Shape, dtype: DTypeLike) -> int:
    return math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize


class Array(Protocol):
    """Device memory: a `cupy.ndarray` on cuda. These are the parts that work on every device."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def flags(self) -> Any: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: Any) -> "Array": ...
    def reshape(self, *shape: Any) -> "Array": ...
    def view(self, dtype: DTypeLike) -> "Array": ...


@dataclass(frozen=True)
class Capabilities:
    arch: int
    """The compute capability, such as 90 for sm_90."""
    multiprocessors: int
    shared_per_block: int
    """Bytes of shared memory that one thread block may use."""
    shared_per_multiprocessor: int
    shared_reserved: int = 1024
    """What the card keeps of that for each thread block."""
    emulated: bool = False
    """Kernels run thread by thread on the host, so their times say nothing about a GPU."""
    no_kernels: str | None = None
    """Why `.cu` files cannot be compiled here, if they cannot."""
    l2_bytes: int = 0
    """The cache that a benchmark has to get past. 0 where there is none to speak of."""
    peak_bandwidth: float = 0.0
    """Bytes per second that the memory bus cannot exceed. 0 where it is not known."""
    cupy: bool = False
    """Arrays are CuPy's, so a variant may call CuPy. The tests' stand-in driver is this and `emulated`."""
    native_product: bool = False
    """It has a weight product of its own, in host code: `Device.native_product`."""

    @property
    def bfloat16(self) -> bool:
        return self.arch >= 80

    @property
    def default_dtype(self) -> DType:
        return dtypes.bfloat16 if self.bfloat16 else dtypes.float16


class FrontEnds(dict[str, set[str]]):
    """The names of the files that have gone through each of the CPU device's front ends, host and nvidia."""

    def add(self, others: Mapping[str, set[str]]) -> None:
        for front_end, files in others.items():
            self.setdefault(front_end, set()).update(files)

    def __str__(self) -> str:
        host, nvidia = "the host's C++ compiler", "NVIDIA's compiler (PTX)"
        if len(self) == 2:
            return f"{nvidia} for {', '.join(sorted(self['nvidia']))}; {host} for the rest"
        return host if "host" in self else nvidia


class Graph:
    """Launches recorded with their scalars, pointers and grids. It keeps no array alive."""

    def __init__(self, device: "Device", replay: Callable[[], None], launches: int) -> None:
        self.launches = launches
        self._device = device
        self._replay = replay

    def replay(self) -> None:
        self._device.launches += self.launches
        self._replay()


class Device(ABC):
    """Memory, kernels and one queue of work. Launches and copies take effect in the order given."""

    compiler = "auto"
    """The front end that was asked for. Only the CPU device has a choice."""

    def __init__(self, name: str, description: str, capabilities: Capabilities) -> None:
        self.name = name
        self.description = description
        self.capabilities = capabilities
        self.launches = 0
        self.dependent_launch = False
        """Whether kernels that are compiled from now on, and opt in, get programmatic dependent launch."""
        self.front_ends = FrontEnds()
        self._kernels: dict[object, Kernel] = {}
        self._scratch: dict[str, Array] = {}

    def kernel(
        self, path: str | Path, name: str, defines: Defines | None = None, *, dependent: bool = False
    ) -> Kernel:
        """
        Compiles the `__global__` function `name`. A relative path is one of the bundled files.
        `dependent` says that it keeps the rule in `dependent_launch.cuh`, and so may be launched early.
        """
        if dependent and self.dependent_launch:
            defines = {**(defines or {}), DEPENDENT_LAUNCH: 1}
        key = (path, name, tuple(sorted((defines or {}).items())))
        if key not in self._kernels:
            if self.capabilities.no_kernels:
                raise KernelError(f"cannot compile {path}: {self.capabilities.no_kernels}")
            source = load_source((CUDA_DIR / path).resolve(), defines or {})
            signature = read_signature(source, name)
            # The proxy avoids a cycle, so that dropping a device frees its memory at once.
            owner = cast(Device, weakref.proxy(self))
            self._kernels[key] = Kernel(owner, source, signature, self._compile(source, signature))
        return self._kernels[key]

    def to_device(self, host: HostArray) -> Array:
        array = self.empty(host.shape, host.dtype)
        self.write(array, host)
        return array

    def to_host(self, array: Array) -> HostArray:
        """Waits for the work so far, and returns a copy."""
        return self.read(array)()

    def write(self, array: Array, host: HostArray) -> None:
        """Queues a copy to the device. `host` may be changed as soon as this returns."""
        if (array.shape, array.dtype) != (host.shape, host.dtype):
            raise ValueError(f"cannot write {host.dtype}{host.shape} to {array.dtype}{array.shape}")
        self._write(self._copyable(array), host)

    def read(self, array: Array) -> Callable[[], HostArray]:
        """Queues a copy to the host. Calling the result waits for that copy alone."""
        return self._read(self._copyable(array))

    def copy(self, target: Array, source: Array) -> None:
        """Queues a copy within the device."""
        if (target.shape, target.dtype) != (source.shape, source.dtype):
            raise ValueError(f"cannot copy {source.dtype}{source.shape} to {target.dtype}{target.shape}")
        self._copy(self._copyable(target), self._copyable(source))

    def scratch(self, name: str, shape: tuple[int, ...], dtype: DType) -> Array:
        """Temporary memory shared by all who use this name. It moves when it has to grow."""
        nbytes = bytes_of(shape, dtype)
        if name not in self._scratch or self._scratch[name].nbytes < nbytes:
            self._scratch.pop(name, None)
            self._scratch[name] = self.empty(nbytes, np.uint8)
        return self._scratch[name][:nbytes].view(dtype).reshape(shape)

    def capture(self, work: Callable[[], object]) -> Graph:
        """Records the launches of `work` without running them. It may not allocate, copy or use `gemm`."""
        before = self.launches
        try:
            return Graph(self, self._capture(work), self.launches - before)
        finally:
            self.launches = before

    def native_product(self, weight: Array, **parts: Any) -> Callable[[Array, Array, Array | None], None]:
        """With that capability: a call `(x, out, residual)`. `NativeProduct` lists what it fuses."""
        raise KernelError(f"{self.name} has no native product")

    def active(self) -> AbstractContextManager[object]:
        """While entered, CuPy calls made by plugins join this device's queue."""
        return nullcontext()

    def _copyable(self, array: Array) -> Array:
        if not self.holds(array) or not array.flags.c_contiguous:
            raise ValueError(f"a copy needs a contiguous array on {self.name}")
        return array

    def _out_of_memory(self, nbytes: int) -> NoRoom:
        return NoRoom(
            f"{self.name} is out of memory, with {nbytes / 2**20:,.0f} MiB more needed; lower num_blocks "
            "or gpu_memory_utilization, max_num_batched_tokens, max_num_seqs or max_model_len"
        )

    @abstractmethod
    def empty(self, shape: Shape, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def holds(self, value: object) -> bool:
        """Whether `value` is an array in this device's memory."""

    @abstractmethod
    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        """A library call `(x, out)` that sets `out = x @ weight.T`. `weight` must not change later."""

    @abstractmethod
    def elapsed(self, work: Callable[[], object]) -> float:
        """Seconds that the device spends on the work queued by `work`."""

    @abstractmethod
    def cache_budget(self, utilization: float) -> int:
        """Bytes left for the KV cache, if the engine may fill this share of the device's memory."""

    @abstractmethod
    def _compile(self, source: Source, signature: Signature) -> Compiled: ...

    @abstractmethod
    def _write(self, array: Array, host: HostArray) -> None: ...

    @abstractmethod
    def _read(self, array: Array) -> Callable[[], HostArray]: ...

    @abstractmethod
    def _copy(self, target: Array, source: Array) -> None: ...

    @abstractmethod
    def _capture(self, work: Callable[[], object]) -> Callable[[], None]: ...
