"""Chooses the device, and says what to install when a GPU is there but cannot be used."""

import ctypes
import re

from cupyengine.device.base import Device
from cupyengine.device.cards import DEPENDENT_LAUNCH_ARCH
from cupyengine.errors import InputError, unknown
from cupyengine.extras import how_to_install, require_unix

MAX_CPU_THREADS = 1024

_COMPILERS = ("auto", "host", "nvidia")
_OLDEST_CUPY = 14
_OLDEST_ARCH = 75
_DEPENDENT_GRAPHS_DRIVER = 12030  # CUDA 12.3


def device_name(written: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", name := written.strip().lower()):
        raise InputError(f"unknown device {written!r}; supported: auto, cpu, cuda, cuda:N")
    return name


def compiler_name(written: str) -> str:
    if (name := written.strip().lower()) not in _COMPILERS:
        raise InputError(unknown("compiler", written, _COMPILERS))
    return name


def open_device(name: str = "auto", compiler: str = "auto", cpu_threads: int | None = None) -> Device:
    """`auto` is the CPU only on a machine with no NVIDIA GPU. The other arguments are the CPU device's."""
    require_unix()
    name = device_name(name)
    count, cuda_major = (0, 0) if name == "cpu" else probe_driver()
    if name == "cpu" or (name == "auto" and not count):
        from cupyengine.device.cpu.device import CpuDevice

        return CpuDevice(compiler=compiler, threads=cpu_threads)
    index = int(name.partition(":")[2] or 0)
    if index >= count:
        found = f"only {count} NVIDIA GPU(s) were" if count else "no NVIDIA GPU and driver were"
        raise InputError(f"device {name}: {found} found; `device: cpu` runs the same kernels on the host")
    _require_cupy(cuda_major)
    from cupyengine.device.cuda.device import CudaDevice

    device = CudaDevice(index)
    if device.capabilities.arch < _OLDEST_ARCH:
        raise InputError(f"{device.description} is older than sm_{_OLDEST_ARCH}; use `device: cpu`")
    return device


def no_dependent_launch(device: Device) -> str | None:
    """Why the device lacks programmatic dependent launch, if it does."""
    if (arch := device.capabilities.arch) < DEPENDENT_LAUNCH_ARCH:
        return f"it needs sm_{DEPENDENT_LAUNCH_ARCH} or later, and {device.description} is sm_{arch}"
    if device.capabilities.cupy:
        import cupy

        if cupy.cuda.runtime.driverGetVersion() < _DEPENDENT_GRAPHS_DRIVER:
            return "it needs a driver for CUDA 12.3 or later"
    return None


def probe_driver() -> tuple[int, int]:
    """The number of GPUs, and the newest major CUDA version that their driver runs. Needs no CuPy."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0, 0
    count, version = ctypes.c_int(), ctypes.c_int()
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        return 0, 0
    driver.cuDriverGetVersion(ctypes.byref(version))
    return count.value, version.value // 1000


def _require_cupy(cuda_major: int) -> None:
    mend = f"{how_to_install('cuda13' if cuda_major >= 13 else 'cuda12')}, or set `device: cpu`"
    try:
        import cupy
    except ImportError:
        raise InputError(f"there is a GPU, but CuPy cannot be imported; {mend}") from None
    if int(cupy.__version__.split(".")[0]) < _OLDEST_CUPY:
        raise InputError(f"CuPy {cupy.__version__} is too old (it must be {_OLDEST_CUPY} or later); {mend}")
    try:
        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # the loader's error differs between CuPy releases
        raise InputError(f"CuPy cannot use this GPU ({error}); {mend}") from None
