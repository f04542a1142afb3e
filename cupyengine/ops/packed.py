"""
Packed weights: one layout for every format, whichever checkpoint or quantiser they came from.

A weight is `(code - zero) * scale`, where each group of neighbours in a row shares a scale and a zero.
Rows follow each other. A row is whole tiles of 64 bytes, which are 128 codes of 4 bits or 64 of 8 bits, and
is padded with weights of 0. Inside a tile the codes lie as a tensor core wants them:

- K goes in steps of 32. Quarter `t` of the tile (16 bytes) holds codes `8t` to `8t + 7` of each step in turn.
- Eight codes of 8 bits are in order. Eight of 4 bits are a word with codes 0, 2, 4, 6, 1, 3, 5, 7 from its
  low end, so that the two halves of `word >> 4i & 0x000f000f` are codes `2i` and `2i + 1`.

Scales have the dtype of the rows that the weight multiplies. A variant may round each weight to that dtype.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from cupyengine.device import Array, DType, HostArray, float32
from cupyengine.ops.planes import Plane
from cupyengine.variant import ceil_div

FORMATS = ("int4", "int8", "fp8")
GROUPS = (0, 32, 64, 128)
TILE_BYTES = 64
uint8: DType = np.dtype(np.uint8)

_E4M3 = np.arange(256, dtype=uint8).view(ml_dtypes.float8_e4m3fn).astype(float32)


@dataclass(frozen=True)
class Packing:
    """How one matrix is packed. Integer codes are unsigned. fp8's are e4m3, never NaN, and have no zero."""

    format: str
    group: int = 0
    """How many weights of a row share a scale: 32, 64 or 128, or 0 for the whole row."""
    zeros: bool = False
    """Whether each group stores its zero. If not, it is `middle`."""

    def __post_init__(self) -> None:
        if self.format not in FORMATS or self.group not in GROUPS or (self.zeros and self.format == "fp8"):
            raise ValueError(f"there is no packing {self}")

    def __str__(self) -> str:
        return self.format + (f"g{self.group}" if self.group else "") + "z" * self.zeros

    @property
    def bits(self) -> int:
        return 4 if self.format == "int4" else 8

    @property
    def middle(self) -> int:
        return 0 if self.format == "fp8" else 1 << self.bits - 1

    def padded(self, k: int) -> int:
        """The codes in a row of `k` weights."""
        tile = TILE_BYTES * 8 // self.bits
        return ceil_div(k, tile) * tile

    def planes(self, k: int, dtype: DType) -> dict[str, Plane]:
        """One row of each array, by its name in `PackedWeight`. The groups cover the padding too."""
        groups = (ceil_div(self.padded(k), self.group) if self.group else 1,)
        planes = {
            "codes": Plane(uint8, (self.padded(k) * self.bits // 8,)),
            "scales": Plane(dtype, groups),
        }
        return planes | ({"zeros": Plane(uint8, groups)} if self.zeros else {})

    def nbytes(self, n: int, k: int, dtype: DType) -> int:
        return n * sum(plane.nbytes for plane in self.planes(k, dtype).values())


@dataclass(frozen=True)
class PackedWeight:
    """A matrix on the device. It stands where a dense [N, K] array would."""

    packing: Packing
    k: int
    codes: Array
    scales: Array
    zeros: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.k

    @property
    def dtype(self) -> DType:
        return self.scales.dtype


def pack(
    packing: Packing, codes: HostArray, scales: HostArray, zeros: HostArray | None = None
) -> dict[str, HostArray]:
    """The arrays of a `PackedWeight`, from a byte per weight [N, K], and scales and zeros [N, group]."""
    n, k = codes.shape
    planes = packing.planes(k, scales.dtype)
    more_groups = ((0, 0), (0, planes["scales"].size - scales.shape[1]))
    arrays = {"scales": np.pad(scales, more_groups)}
    if zeros is not None:
        arrays["zeros"] = np.pad(zeros.astype(uint8), more_groups)
    if k < (padded := packing.padded(k)):
        zero = _spread(packing, arrays["zeros"], padded)[:, k:] if packing.zeros else packing.middle
        codes = np.concatenate([codes, np.full((n, padded - k), zero, uint8)], axis=1)

    words = np.ascontiguousarray(codes, uint8).view(np.uint32)
    if packing.bits == 4:  # bytes (a, b, c, d) become two of nibbles (a, c) and (b, d)
        words = (words | words >> 12).astype(np.uint16).view(np.uint32)
        words = _swap_middle_bytes(words)
    by_quarter = words.view(f"u{packing.bits}").reshape(n, -1, 16 // packing.bits, 4).swapaxes(2, 3)
    return {"codes": np.ascontiguousarray(by_quarter).view(uint8).reshape(n, -1), **arrays}


def unpack(packing: Packing, codes: HostArray) -> HostArray:
    """A byte per code, in the order of K, with the padding."""
    n = len(codes)
    by_step = codes.view(f"u{packing.bits}").reshape(n, -1, 4, 16 // packing.bits).swapaxes(2, 3)
    words = np.ascontiguousarray(by_step).reshape(n, -1)
    if packing.bits == 4:
        halves = _swap_middle_bytes(words).view(np.uint16).astype(np.uint32)
        words = (halves | halves << 12) & 0x0F0F0F0F
    return words.view(uint8)


def dequantise(
    packing: Packing, k: int, codes: HostArray, scales: HostArray, zeros: HostArray | None = None
) -> HostArray:
    """The weights [N, K] that the arrays of a `PackedWeight` stand for, in float32."""
    plain = unpack(packing, codes)[:, :k]
    values: HostArray = _E4M3[plain] if packing.format == "fp8" else plain.astype(float32)
    values -= packing.middle if zeros is None else _spread(packing, zeros, k)
    values *= _spread(packing, scales.astype(float32), k)
    return values


def _spread(packing: Packing, per_group: HostArray, k: int) -> HostArray:
    return np.repeat(per_group, packing.group or k, axis=1)[:, :k]


def _swap_middle_bytes(words: HostArray) -> HostArray:
    difference = (words ^ words >> 8) & 0xFF00
    swapped: HostArray = words ^ difference * 0x101
    return swapped
