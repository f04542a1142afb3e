"""The two devices, and the typed launcher that they share."""

from cupyengine.device.base import Array, Capabilities, Device, Graph
from cupyengine.device.detect import open_device
from cupyengine.device.dtypes import FLOATS, DType, HostArray, bfloat16, float16, float32, int32
from cupyengine.device.kernel import Kernel

__all__ = [
    "FLOATS",
    "Array",
    "Capabilities",
    "DType",
    "Device",
    "Graph",
    "HostArray",
    "Kernel",
    "bfloat16",
    "float16",
    "float32",
    "int32",
    "open_device",
]
