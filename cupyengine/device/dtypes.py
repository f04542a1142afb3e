"""The element types that kernels see, by their NumPy and their C names."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
HostArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]

float32: DType = np.dtype(np.float32)
float16: DType = np.dtype(np.float16)
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
int32: DType = np.dtype(np.int32)

FLOATS = (float32, float16, bfloat16)

# The first name of each type is the one that a `-D` option gets.
_C_NAMES: dict[DType, tuple[str, ...]] = {
    float32: ("float",),
    float16: ("__half", "half"),
    bfloat16: ("__nv_bfloat16", "nv_bfloat16"),
    np.dtype(np.float64): ("double",),
    np.dtype(np.bool_): ("bool",),
    np.dtype(np.int8): ("int8_t", "char", "signed char"),
    np.dtype(np.uint8): ("uint8_t", "unsigned char", "uchar"),
    np.dtype(np.int16): ("short", "int16_t"),
    np.dtype(np.uint16): ("uint16_t", "unsigned short", "ushort"),
    int32: ("int", "int32_t", "signed"),
    np.dtype(np.uint32): ("unsigned", "uint32_t", "uint"),
    np.dtype(np.int64): ("int64_t", "long", "long long", "longlong", "ptrdiff_t"),
    np.dtype(np.uint64): ("uint64_t", "unsigned long", "unsigned long long", "ulonglong", "size_t"),
}

BY_C_NAME = {name: dtype for dtype, names in _C_NAMES.items() for name in names}


def c_name(dtype: DType) -> str:
    return _C_NAMES[dtype][0]


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == bfloat16  # NumPy gives bfloat16 the kind 'V'
