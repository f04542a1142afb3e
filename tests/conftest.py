import contextlib

import pytest

from cupyengine.device.cpu import CpuDevice
from cupyengine.device.detect import open_device, probe_driver
from cupyengine.registry import Registry

with contextlib.suppress(
    ImportError
):  # a bare `pytest --benchmark-compare` loads this file too, and needs none
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

needs_gpu = pytest.mark.skipif(not probe_driver()[0], reason="no NVIDIA GPU here")


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    """Each device in turn. Kernels compiled on it are kept for the whole run."""
    return open_device(request.param)


@pytest.fixture(scope="session")
def cpu():
    return CpuDevice()


@pytest.fixture(scope="session")
def registry():
    return Registry()
