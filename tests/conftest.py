import contextlib
import signal
import sys

import pytest

from cupyengine.cli import main
from cupyengine.device import detect
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.detect import open_device, probe_driver
from cupyengine.registry.discovery import Registry
from tests.commands import Ran
from tests.device import cupy_double as double

# A bare `pytest --benchmark-compare` loads this file too, and needs no hypothesis.
with contextlib.suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

collect_ignore = ["fixtures"]  # an example package there has tests of its own

needs_gpu = pytest.mark.skipif(not probe_driver()[0], reason="no NVIDIA GPU here")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """Each device in turn. Kernels compiled on it are kept for the whole run."""
    return open_device(request.param)


@pytest.fixture(scope="session")
def cpu():
    return CpuDevice()


@pytest.fixture(scope="session", autouse=True)
def interrupts_are_heard():
    """A background job starts with Ctrl-C ignored, and would pass that on to the commands that tests stop."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def registry():
    return Registry()


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command line in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def gpu(monkeypatch, tmp_path_factory):
    """A machine with one GPU, whose CuPy is the double."""
    monkeypatch.setattr(double, "gpu", double.Gpu(tmp_path_factory.mktemp("double")))
    monkeypatch.setattr(detect, "probe_driver", lambda: (1, 12))
    monkeypatch.setitem(sys.modules, "cupy", double)
    monkeypatch.setattr("cupyengine.device.cpu.needs_gpu.nvrtc_missing", lambda: "the double has no NVRTC")
    real = sys.modules.pop("cupyengine.device.cuda.device", None)
    yield double.gpu
    sys.modules.pop("cupyengine.device.cuda.device", None)
    if real:
        sys.modules[real.__name__] = real
