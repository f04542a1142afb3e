import pytest

from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cuda.nvrtc import nvrtc_missing


@pytest.fixture(scope="session")
def card(device):
    """Each device in turn, so that a GPU judges the same facts. The CPU is an Ada card that runs PTX."""
    if why := nvrtc_missing():
        pytest.skip(why)
    return CpuDevice(arch=89, compiler="nvidia") if device.name == "cpu" else device
