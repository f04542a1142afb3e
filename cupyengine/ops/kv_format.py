"""How keys and values are stored in the cache, where that is not in the model's dtype."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from cupyengine.device import DType, HostArray
from cupyengine.ops.base import Operation
from cupyengine.ops.planes import Plane


class KvFormat(Operation[Any], ABC):
    """
    Owns the cache's layout. The key and the value of one token and KV head are a *row* in each of the
    format's planes, so a plane is [block, kv_head, token, *shape]. A format needs no device: the
    rope variant launches its kernel. `unsupported` is given that variant's `RopeSpec`.
    """

    kind = "kv_format"
    features = ("partial_rotary", "kv_format")  # `rope_row` sees to all that a RopeSpec asks for
    source: ClassVar[str | Path]
    """
    The `.cu` file that writes the planes, in RoPE's launch. Its kernel `rope_and_encode` calls `rope_row`
    from `rope.cuh`, and takes that function's arguments and then the planes, in their order.
    """
    dependent: ClassVar[bool] = False
    """Whether that kernel touches no global memory before `rope_row`, and so allows a dependent launch."""
    error_bound = 0.5
    """The most error of a decoded key or value, over its norm, that it claims on normal draws."""

    def __init__(self) -> None:
        """Override it to take options."""

    @abstractmethod
    def planes(self, head_dim: int) -> dict[str, Plane]:
        """
        A row of each plane. Two are named `k` and `v`, and attention gets them as `k_blocks` and `v_blocks`.
        It finds the others in `batch.layer.planes`.
        """

    @abstractmethod
    def encode(self, keys: HostArray, values: HostArray) -> dict[str, HostArray]:
        """What the kernel writes, in NumPy: from float32 [..., head_dim] to each plane's [..., *shape]."""

    @abstractmethod
    def decode(self, planes: Mapping[str, HostArray]) -> tuple[HostArray, HostArray]:
        """The keys and the values that these rows stand for, as floats. Unused rows may hold anything."""

    @property
    def defines(self) -> dict[str, int | float]:
        """More `-D` options for `source`."""
        return {}

    @property
    def feature(self) -> str:
        """What an attention variant that reads this format lists in its `features`."""
        return f"kv_format:{self.name}"

    def __str__(self) -> str:
        return self.name


def row_planes(kv_format: KvFormat | None, dtype: DType, head_dim: int) -> dict[str, Plane]:
    """What one token and KV head keeps. With no format, that is its key and value in the model's dtype."""
    return kv_format.planes(head_dim) if kv_format else dict.fromkeys("kv", Plane(dtype, (head_dim,)))


def block_planes(
    kv_format: KvFormat | None, dtype: DType, num_kv_heads: int, head_dim: int, block_size: int
) -> dict[str, Plane]:
    rows = row_planes(kv_format, dtype, head_dim)
    return {name: Plane(row.dtype, (num_kv_heads, block_size, *row.shape)) for name, row in rows.items()}


def token_bytes(kv_format: KvFormat | None, dtype: DType, num_kv_heads: int, head_dim: int) -> int:
    """What a token takes in one layer."""
    return num_kv_heads * sum(row.nbytes for row in row_planes(kv_format, dtype, head_dim).values())
