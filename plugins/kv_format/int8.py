from collections.abc import Mapping

import numpy as np

from cupyengine.plugin import HostArray, KvFormat, Plane, Variant, float32, hookimpl


class Int8(KvFormat):
    """Symmetric 8-bit integers, with a float32 scale per token and head."""

    name = "int8"
    source = "kv_format/int8.cu"
    dependent = True
    error_bound = 2**-6

    def planes(self, head_dim: int) -> dict[str, Plane]:
        codes, scale = Plane(np.dtype(np.int8), (head_dim,)), Plane(float32)
        return {"k": codes, "v": codes, "k_scales": scale, "v_scales": scale}

    def encode(self, keys: HostArray, values: HostArray) -> dict[str, HostArray]:
        planes = {}
        for name, x in (("k", keys), ("v", values)):
            planes[f"{name}_scales"] = scales = np.abs(x).max(-1) / 127
            planes[name] = np.rint(x / np.where(scales > 0, scales, 1)[..., None]).astype(np.int8)
        return planes

    def decode(self, planes: Mapping[str, HostArray]) -> tuple[HostArray, HostArray]:
        keys, values = (planes[name] * planes[f"{name}_scales"][..., None] for name in "kv")
        return keys, values


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Int8]
