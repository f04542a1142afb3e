"""What lies between the QKV product and attention: head norms, rotation and the cache write."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cupyengine.device import Array, DType, HostArray, float32
from cupyengine.ops.base import OnHost, Operation, wide
from cupyengine.ops.batch import Batch
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.small.norm import NormSpec, normalise


@dataclass(frozen=True)
class RopeSpec:
    dtype: DType
    num_heads: int
    num_kv_heads: int
    head_dim: int
    block_size: int = 16
    eps: float = 1e-6
    kv_format: KvFormat | None = None
    """How the cache is stored, if not in `dtype`."""
    unrotated_dims: int = 0
    """The last dims of each head, which do not rotate."""

    @property
    def rotary_dim(self) -> int:
        return self.head_dim - self.unrotated_dims

    @property
    def features(self) -> tuple[str, ...]:
        partial = ("partial_rotary",) if self.unrotated_dims else ()
        return (*partial, self.kv_format.feature) if self.kv_format else partial


@dataclass(frozen=True)
class RopeWeights:
    rotations: Array | None
    """float32 [position, rotary_dim]: cosines, then sines. Dim `i` pairs with `i + rotary_dim / 2`."""
    head_norms: Array | None = None
    """[2, head_dim]: the weights of an RMSNorm over each query head, and over each key head."""


class Rope(Operation[RopeSpec], ABC):
    kind = "rope"

    @abstractmethod
    def run(
        self, batch: Batch, qkv: Array, weights: RopeWeights, q: Array, k_blocks: Array, v_blocks: Array
    ) -> None:
        """
        A row of `qkv` has its query heads, key heads and value heads. Queries go to `q`, and keys and
        values to the token's slot in the blocks, unless that is -1. With a `kv_format`, they go to all of
        its planes, which are in `batch.layer.planes`.
        """


def rotate(
    spec: RopeSpec,
    qkv: HostArray,
    positions: HostArray,
    rotations: HostArray | None,
    head_norms: HostArray | None,
) -> list[HostArray]:
    """Queries, keys and values, each [token, head, dim]."""
    heads = wide(qkv).reshape(len(qkv), -1, spec.head_dim)
    parts = np.split(heads, [spec.num_heads, spec.num_heads + spec.num_kv_heads], axis=1)
    for index in range(2):
        if head_norms is not None:
            norm = NormSpec(spec.dtype, spec.head_dim, spec.eps)
            parts[index] = normalise(norm, parts[index], head_norms[index])
        if rotations is not None:
            cos, sin = np.split(wide(rotations[positions])[:, None], 2, axis=-1)
            low, high, rest = np.split(parts[index], [spec.rotary_dim // 2, spec.rotary_dim], axis=-1)
            parts[index] = np.concatenate([low * cos - high * sin, high * cos + low * sin, rest], axis=-1)
    return parts


class ReferenceRope(OnHost, Rope):
    """NumPy in float64, on the host."""

    features = ("partial_rotary", "kv_format", "mixed_graphs")

    def run(
        self, batch: Batch, qkv: Array, weights: RopeWeights, q: Array, k_blocks: Array, v_blocks: Array
    ) -> None:
        read, write = self.device.to_host, self.device.write
        positions = read(batch.positions[: len(qkv)])
        rotations = None if weights.rotations is None else read(weights.rotations[: positions.max() + 1])
        head_norms = None if weights.head_norms is None else read(weights.head_norms)
        queries, keys, values = rotate(self.spec, read(qkv), positions, rotations, head_norms)
        write(q, queries.astype(q.dtype))
        if self.spec.kv_format:
            planes, rows = (
                batch.layer.planes,
                self.spec.kv_format.encode(keys.astype(float32), values.astype(float32)),
            )
        else:
            planes, rows = (
                {"k": k_blocks, "v": v_blocks},
                {"k": keys.astype(q.dtype), "v": values.astype(q.dtype)},
            )
        for token, slot in enumerate(read(batch.slots[: len(qkv)]).tolist()):
            block, row = divmod(slot, self.spec.block_size)
            for head in range(self.spec.num_kv_heads if slot >= 0 else 0):
                for name, encoded in rows.items():
                    write(planes[name][block, head, row : row + 1], encoded[token, head][None])
