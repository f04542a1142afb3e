"""A stand-in for NVIDIA's driver, on which unmodified CuPy runs with no GPU.

CuPy and NVRTC are real. Device memory is host memory, a launch runs the kernel's PTX on the CPU device's
emulator, and cuBLAS is NumPy. It tests the use of CuPy, the packaging and the arguments, and says
nothing of machine code, real races or speed.

This file puts it in place, and imports little, because every process under it starts here.
"""

import contextlib
import ctypes
import importlib.metadata
import os
import sys
from pathlib import Path

CARDS_VARIABLE = "CUPYENGINE_STAND_IN"
"""The machine's cards, such as `h100,t4`. While it is not set, the engine finds no GPU."""

FOLDER = Path(__file__).resolve().parent
_SEARCH_PATH = [str(FOLDER / "site"), str(FOLDER.parents[1])]
_OLDEST_CUPY = (14, 3)  # older ones link the CUDA runtime statically

installed = False


def missing():
    """Why the stand-in cannot be used here, if it cannot."""
    from cupyengine.device.cpu.host_compiler import find_compiler

    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1")
        return "the stand-in driver cannot run beside the driver that is here"
    if "cupy_backends" in sys.modules:
        return "CuPy was imported before the stand-in driver could be put in place"
    if sys.platform != "linux" or not find_compiler() or release_of("cupy-cuda12x") < _OLDEST_CUPY:
        return "the stand-in driver needs Linux, a C++ compiler, and cupy-cuda12x 14.3 or later"
    return None


def release_of(package):
    """Its major and minor version, or nothing if it is not installed."""
    found = next(importlib.metadata.distributions(name=package), None)
    return tuple(map(int, found.version.split(".")[:2])) if found else ()


def install(cards):
    """Takes over this process's CUDA calls when CuPy is imported, which must be later."""
    global installed
    installed = True

    class BeforeCupy:
        def find_spec(self, name, path, target=None):
            if name == "cupy_backends" and "tests.stand_in.binding" not in sys.modules:
                from tests.stand_in.binding import bind

                bind(cards.split(","))

    sys.meta_path.insert(0, BeforeCupy())


def environment(cards):
    """The variables under which any Python process has these cards."""

    def before(variable, *folders):
        return os.pathsep.join(filter(None, (*folders, os.environ.get(variable))))

    return {
        CARDS_VARIABLE: cards,
        "LD_LIBRARY_PATH": before("LD_LIBRARY_PATH", str(libcuda().parent)),
        "PYTHONPATH": before("PYTHONPATH", *_SEARCH_PATH),
    }


@contextlib.contextmanager
def plugged_in(cards):
    """Meanwhile this process, and those that it starts, find the cards that were given to `install`."""
    from pytest import MonkeyPatch

    ctypes.CDLL(str(libcuda()))  # from now on, its bare name finds it
    for card in the_driver().cards:
        card.fault = None  # it would outlast the test that caused it
    with MonkeyPatch.context() as patch:
        for name, value in environment(cards).items():
            patch.setenv(name, value)
        patch.setattr(sys, "path", [*_SEARCH_PATH, *sys.path])  # the engine's workers inherit this
        yield


def the_driver():
    importlib.import_module("cupy")
    return sys.modules["tests.stand_in.binding"].driver


def library(soname, text):
    from cupyengine.device.cpu import host_compiler

    return host_compiler.build(host_compiler.find_compiler(), text, [f"-Wl,-soname,{soname}"], soname)


def libcuda():
    built = library("libcuda.so.1", (FOLDER / "libcuda.cpp").read_text())
    link = built.with_suffix("") / "libcuda.so.1"
    link.parent.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(Path("..", built.name))
    return link
