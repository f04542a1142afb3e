"""What a layer keeps in the paged cache: a few named arrays, each with a part for every block."""

import math
from dataclasses import dataclass, field

from cupyengine.device import Array, DType


@dataclass(frozen=True)
class Plane:
    """One of those arrays, by the type and the shape of one part."""

    dtype: DType
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class LayerCache:
    """One layer's share of the cache."""

    index: int = 0
    """Of the layer, in the model."""
    planes: dict[str, Array] = field(default_factory=dict)
    """By name, each [block, ...]. Attention's keys and values are `k` and `v`."""
