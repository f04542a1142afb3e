"""Causal attention over a paged KV cache."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cupyengine.device import Array, DType, HostArray
from cupyengine.ops.base import OnHost, Operation, wide
from cupyengine.ops.batch import Batch
from cupyengine.ops.kv_format import KvFormat, row_planes
from cupyengine.ops.planes import Plane
from cupyengine.ops.small.rope import RopeSpec, RopeWeights


@dataclass(frozen=True)
class AttentionSpec:
    dtype: DType
    num_heads: int
    num_kv_heads: int
    head_dim: int
    block_size: int = 16
    window: int = 0
    """A query sees this many keys, its own included. 0 means all of them."""
    softmax_scale: float | None = None
    """What multiplies the scores, if not `head_dim ** -0.5`. Kernels read it as `scale`."""
    sinks: int = 0
    """With a `window`, a query also sees this many of the sequence's first keys."""
    missing_blocks: bool = False
    """Whether a table may have -1 for a block with none of the step's queries. Nobody sees its keys."""
    kv_format: KvFormat | None = None
    """How the cache is stored, if not in `dtype`."""
    block_scores: bool = False
    """Whether `run` adds to `batch.block_scores`."""
    decode_queries: int = 1
    """The most rows of a decoding sequence: its last token, and the drafts that the step verifies."""

    @property
    def group(self) -> int:
        """Query head `h` reads KV head `h // group`."""
        return self.num_heads // self.num_kv_heads

    @property
    def scale(self) -> float:
        return float(self.head_dim**-0.5 if self.softmax_scale is None else self.softmax_scale)

    @property
    def kv_dtype(self) -> DType:
        """Of `k_blocks`."""
        return row_planes(self.kv_format, self.dtype, self.head_dim)["k"].dtype

    @property
    def features(self) -> tuple[str, ...]:
        """What a variant must declare to serve this spec."""
        needs = {
            "scale": not math.isclose(self.scale, self.head_dim**-0.5),
            "sinks": bool(self.sinks and self.window),
            "missing_blocks": self.missing_blocks,
            "block_scores": self.block_scores,
            "multi_query": self.decode_queries > 1,
        }
        if self.kv_format:
            needs[self.kv_format.feature] = True
        return tuple(name for name, needed in needs.items() if needed)

    @property
    def defines(self) -> dict[str, int | DType]:
        """The spec as `-D` options. An unused feature has none, as a kernel may have such a name."""
        defines: dict[str, int | DType] = {
            "DTYPE": self.dtype,
            "NUM_HEADS": self.num_heads,
            "NUM_KV_HEADS": self.num_kv_heads,
            "HEAD_DIM": self.head_dim,
            "BLOCK_SIZE": self.block_size,
            "WINDOW": self.window,
        }
        format_name = self.kv_format.name if self.kv_format else None
        optional = {
            "SINKS": self.window and self.sinks,
            "MISSING_BLOCKS": self.missing_blocks,
            "BLOCK_SCORES": self.block_scores,
            "KV_FP8": format_name == "fp8",
            "KV_INT8": format_name == "int8",
        }
        defines |= {name: value for name, value in optional.items() if value}
        return defines | {"KV_DTYPE": self.kv_dtype} if self.kv_format else defines

    def sees(self, positions: HostArray, keys: HostArray) -> HostArray:
        """The mask, as [query, key]."""
        distance = positions[:, None] - keys
        near = (distance < self.window) | (keys < self.sinks) if self.window else True
        mask: HostArray = (distance >= 0) & near
        return mask


class Attention(Operation[AttentionSpec], ABC):
    """One instance serves every layer with the same spec."""

    kind = "attention"
    decode_only: ClassVar[bool] = False
    """Whether it needs every sequence of the batch to have exactly one query."""

    @property
    def block_planes(self) -> dict[str, Plane]:
        """
        Memory of its own in every block of every layer, by name. It is in `batch.layer.planes`, each as
        [block, *shape], and follows the block through forks, copies and prefix hits. It starts as garbage.
        """
        return {}

    def update_planes(self, batch: Batch, k_blocks: Array, v_blocks: Array) -> None:
        """
        Keeps `block_planes` up to date. Once a layer, between the cache write and `run`, on the whole step:
        it includes the sequences that another variant serves, so it cannot rely on `plan`.
        """

    def plan(self, batch: Batch) -> None:
        """Once a step, outside any graph. Reads `batch.host_*`, and may fill `batch.field(self, ...)`."""

    @abstractmethod
    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        """
        Once a layer. `q` and `out` are [token, head, dim], and the blocks [block, kv_head, token, dim].
        The step's own keys and values are already in the blocks, and unused rows may hold NaN.
        Writes all of `out` and nothing else. A sequence with no keys gets zeros.
        With a `kv_format`, the blocks are its planes `k` and `v`, and all are in `batch.layer.planes`.
        With `block_scores`, each sequence `s` of one query adds to `batch.block_scores[batch.seats[s], i]`
        the softmax weight on its block `i`, as a mean over the heads.
        """

    def fuse_rope(self, rope: RopeSpec) -> bool:
        """Prepares `run_with_rope`, if it can. Only bundled variants are asked, and only for bundled rope."""
        return False

    def run_with_rope(
        self,
        batch: Batch,
        rope: RopeSpec,
        qkv: Array,
        weights: RopeWeights,
        k_blocks: Array,
        v_blocks: Array,
        out: Array,
    ) -> None:
        """`Rope.run` and then `run` in one launch, for a step with no prefill. The queries are not stored."""
        raise NotImplementedError


def attend(
    spec: AttentionSpec,
    q: HostArray,
    k_blocks: HostArray,
    v_blocks: HostArray,
    query_starts: HostArray,
    kv_lens: HostArray,
    block_tables: HostArray,
    masses: HostArray | None = None,
) -> HostArray:
    """Returns `out`. Each sequence of one query adds its block scores to its row of `masses`."""
    out = np.zeros(q.shape)
    for seq, length in enumerate(kv_lens):
        rows = slice(query_starts[seq], query_starts[seq + 1])
        if length == 0:
            continue
        keys = np.arange(length)
        hidden = ~spec.sees(keys[length - len(q[rows]) :], keys)
        blocks = block_tables[seq, keys // spec.block_size]
        read = (blocks >= 0) & ~hidden.all(0)
        blocks, hidden, (indices, offsets) = (
            blocks[read],
            hidden[:, read],
            np.divmod(keys[read], spec.block_size),
        )
        for kv_head in range(spec.num_kv_heads):
            heads = slice(kv_head * spec.group, (kv_head + 1) * spec.group)
            k, v = wide(k_blocks[blocks, kv_head, offsets]), wide(v_blocks[blocks, kv_head, offsets])
            scores = wide(q[rows, heads]).swapaxes(0, 1) @ k.T * spec.scale  # [head, query, key]
            scores[:, hidden] = -np.inf
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            weights /= weights.sum(-1, keepdims=True)
            out[rows, heads] = (weights @ v).swapaxes(0, 1)
            if masses is not None and len(hidden) == 1:
                np.add.at(masses[seq], indices, weights.sum((0, 1)) / spec.num_heads)
    return out


class ReferenceAttention(OnHost, Attention):
    """NumPy in float64, on the host."""

    features = (
        "scale",
        "sinks",
        "missing_blocks",
        "kv_format",
        "block_scores",
        "multi_query",
        "mixed_graphs",
    )

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        read = self.device.to_host
        tables = read(batch.block_tables[: batch.num_seqs])
        in_use = np.arange(tables.shape[1]) * self.spec.block_size < batch.host_kv_lens[:, None]
        end = int(tables[in_use].max(initial=0)) + 1  # the rest of the pool need not be copied
        if self.spec.kv_format:
            k, v = self.spec.kv_format.decode(
                {name: read(each[:end]) for name, each in batch.layer.planes.items()}
            )
        else:
            k, v = read(k_blocks[:end]), read(v_blocks[:end])
        masses = np.zeros(tables.shape) if self.spec.block_scores else None
        result = attend(self.spec, read(q), k, v, batch.host_query_starts, batch.host_kv_lens, tables, masses)
        self.device.write(out, result.astype(out.dtype))
        if masses is not None:
            assert batch.block_scores is not None
            for seq, seat in enumerate(read(batch.seats[: batch.num_seqs]).tolist()):
                if masses[seq].any():  # padding has no seat
                    row = batch.block_scores[seat]
                    self.device.write(row, (read(row) + masses[seq]).astype(row.dtype))
