from collections.abc import Mapping

import numpy as np
from ml_dtypes import float8_e4m3fn

from cupyengine.plugin import HostArray, KvFormat, Plane, Variant, hookimpl

LARGEST = 448


class Fp8(KvFormat):
    """Floats with 4 exponent bits and 3 mantissa bits (e4m3), unscaled: a byte a value."""

    name = "fp8"
    source = "kv_format/fp8.cu"
    dependent = True
    error_bound = 2**-4

    def planes(self, head_dim: int) -> dict[str, Plane]:
        return dict.fromkeys("kv", Plane(np.dtype(np.uint8), (head_dim,)))

    def encode(self, keys: HostArray, values: HostArray) -> dict[str, HostArray]:
        return {
            name: np.clip(x, -LARGEST, LARGEST).astype(float8_e4m3fn).view(np.uint8)
            for name, x in (("k", keys), ("v", values))
        }

    def decode(self, planes: Mapping[str, HostArray]) -> tuple[HostArray, HostArray]:
        keys, values = (planes[name].view(float8_e4m3fn).astype(np.float32) for name in "kv")
        return keys, values


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Fp8]
