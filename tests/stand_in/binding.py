"""Points CuPy's CUDA calls at the stand-in.

CuPy reaches CUDA through the function pointers that NVIDIA's Cython bindings export in capsules. It copies
them when it is imported, so replacing them beforehand leaves CuPy itself as it is.
"""

import _thread
import ctypes
import gc
import os
import re
import sys
import threading
import traceback

from cuda.bindings import cydriver, cynvrtc, cyruntime, nvrtc
from cuda.bindings.runtime import cudaError_t
from nvmath.bindings import cycublas

from cupyengine.paths import cache_dir
from tests.stand_in import libcuda, library, release_of
from tests.stand_in.cublas import Cublas
from tests.stand_in.driver import Driver, put
from tests.stand_in.errors import Refused
from tests.stand_in.modules import keep_ptx

_CUBLAS_NOT_SUPPORTED = 15
_WIDE = re.compile(
    r"\*|size_t|LONG|(Stream|Event|Graph|GraphExec|Handle)_t$|CU(deviceptr|stream|function|module|context)$"
    r"|nvrtcProgram"
)


def _python_api(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *arguments)((name, ctypes.pythonapi))


_signature = _python_api("PyCapsule_GetName", ctypes.c_char_p)
_get_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_set_pointer = _python_api("PyCapsule_SetPointer", ctypes.c_int, ctypes.c_void_p)
_keep_for_ever = _python_api("Py_IncRef", None)

_lock = threading.RLock()
_thread_state = threading.local()

driver = None
"""This process's, once CuPy has been imported."""


def bind(models):
    global driver
    driver = Driver(models)
    os.environ["CUPY_CACHE_DIR"] = str(cache_dir() / "stand-in")  # a cubin from elsewhere has no PTX here
    os.environ["CUPY_ACCELERATORS"] = ""  # CuPy's CUB has a CUDA runtime of its own, and ignores its errors
    for bindings, owner in ((cyruntime, driver), (cydriver, driver), (cycublas, Cublas(driver))):
        for name, capsule in bindings.__pyx_capi__.items():
            _point(capsule, _entry(name, getattr(owner, name, None)))
    if not release_of("nvidia-cublas-cu12"):  # CuPy insists on loading it, though none of it is called
        for soname in ("libcublasLt.so.12", "libcublas.so.12"):
            ctypes.CDLL(str(library(soname, "")))
    launch = cydriver.__pyx_capi__["cuLaunchKernelEx"]
    in_python = ctypes.c_void_p.in_dll(ctypes.CDLL(str(libcuda())), "launch_in_python")
    in_python.value = _get_pointer(launch, _signature(launch))
    _bind_error_texts()
    _keep_ptx_of_cubins()


def _point(capsule, function):
    """The capsule's name is its C signature."""
    result, _, parameters = _signature(capsule).decode().removesuffix(")").partition("(")
    types = [each for each in (result.strip(), *parameters.split(", ")) if each != "void"]
    prototype = ctypes.CFUNCTYPE(*(ctypes.c_size_t if _WIDE.search(each) else ctypes.c_int for each in types))
    _keep_for_ever(callback := prototype(function))
    _set_pointer(capsule, callback)


def _entry(name, method):
    """No exception can cross C, so it becomes a status, and its text is kept for CuPy to ask for."""

    def call(*arguments, is_finalizing=sys.is_finalizing):
        if is_finalizing():  # CuPy frees things while Python takes this module apart
            return 0
        try:
            _call(name, method, arguments)
            return 0
        except Refused as refusal:
            status, reason = getattr(cudaError_t, refusal.status), str(refusal)
        except Exception:
            status, reason = cudaError_t.cudaErrorUnknown, traceback.format_exc()
        _thread_state.reason = f"the stand-in driver refuses {name}: {reason}"
        if name.startswith("cublas"):  # CuPy shows only its status
            print(_thread_state.reason, file=sys.stderr)
            return _CUBLAS_NOT_SUPPORTED
        return int(status)

    return call


def _call(name, method, arguments):
    if method is None:
        raise Refused("NotSupported", "it lacks this call")
    with _lock:
        collecting = gc.isenabled()
        gc.disable()  # a collection could free an array, and so call the driver from inside the driver
        try:
            driver.calls[name] += 1
            method(*arguments)
        except KeyboardInterrupt:  # it would be lost in C, so it comes again once this call has returned
            try:
                method(*arguments)
            finally:
                threading.Timer(0.001, _thread.interrupt_main).start()
        finally:
            if collecting:
                gc.enable()


def _bind_error_texts():
    """The two APIs number their errors alike. The runtime returns a text, and the driver stores one."""
    texts = {}

    def address(text):
        return ctypes.addressof(texts.setdefault(text, ctypes.create_string_buffer(text.encode())))

    for kind, text_of in (
        ("Name", lambda status: address(cudaError_t(status).name)),
        ("String", lambda status: address(getattr(_thread_state, "reason", ""))),
    ):
        _point(cyruntime.__pyx_capi__[f"cudaGetError{kind}"], text_of)
        _point(
            cydriver.__pyx_capi__[f"cuGetError{kind}"],
            lambda status, text, text_of=text_of: put(text, text_of(status)) or 0,
        )


def _keep_ptx_of_cubins():
    """NVRTC stays real. When CuPy takes a program's cubin, the same program is asked for its PTX."""
    capsule = cynvrtc.__pyx_capi__["nvrtcGetCUBIN"]
    real = _get_pointer(capsule, _signature(capsule))
    get_cubin = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t)(real)

    def get_both(program, cubin):
        status = get_cubin(program, cubin)
        if status == 0:
            ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
            nvrtc.nvrtcGetPTX(program, ptx)
            keep_ptx(cubin, ptx.rstrip(b"\0"))
        return status

    _point(capsule, get_both)
