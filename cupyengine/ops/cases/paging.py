"""Unfriendly batches for the operations that read or write the paged cache."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from cupyengine.device import Device, HostArray, float32, int32
from cupyengine.ops.base import wide
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.base import Arrays, Buffers
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.planes import LayerCache
from cupyengine.ops.small.unpack import locate
from cupyengine.variant import Limits, ceil_div

_ON_DEVICE = ("block_tables", "token_seqs", "positions", "slots")
_Plane = TypeVar("_Plane")


@dataclass(frozen=True)
class Paging:
    """Sequences of these lengths in a shuffled order, on shuffled blocks. Block 0 belongs to none."""

    query_lens: tuple[int, ...]
    kv_lens: tuple[int, ...]
    block_size: int
    spare_rows: int = 0
    """If there are any, the batch is `padded`. Its sequences with no rows then come last."""

    @property
    def num_tokens(self) -> int:
        return sum(self.query_lens) + self.spare_rows

    @property
    def num_blocks(self) -> int:
        return 2 + sum(ceil_div(length, self.block_size) for length in self.kv_lens)

    @property
    def limits(self) -> Limits:
        return Limits(self.block_size, 0, max(*self.kv_lens, 1), len(self.kv_lens), self.num_tokens)

    def arrays(self, rng: np.random.Generator) -> Arrays:
        order = rng.permutation(len(self.kv_lens))
        order = order[np.argsort(np.array(self.query_lens)[order] == 0, kind="stable")]
        kv_lens = np.array(self.kv_lens, int32)[order]
        query_starts = np.array([0, *np.cumsum(np.array(self.query_lens)[order])], int32)
        tables = np.zeros((len(order), self.limits.max_blocks_per_seq), int32)
        in_use = np.arange(tables.shape[1]) * self.block_size < kv_lens[:, None]
        tables[in_use] = 1 + rng.permutation(self.num_blocks - 1)[: in_use.sum()]
        located = locate(query_starts, kv_lens, tables, self.block_size, self.num_tokens)
        return {"query_starts": query_starts, "kv_lens": kv_lens, "block_tables": tables, **located}

    def batch(self, device: Device, buffers: Buffers) -> Batch:
        """A batch that reads the case's buffers. Call `start` on it after each draw, then upload."""
        batch = Batch(device, self.limits)
        for name in _ON_DEVICE:
            setattr(batch, name, buffers[name])
        batch.layer = LayerCache(0, planes_of(buffers))
        return batch


def start(batch: Batch, arrays: Arrays) -> None:
    starts, tokens = arrays["query_starts"], len(arrays["slots"])
    batch.set_lengths(np.diff(starts), arrays["kv_lens"], tokens if tokens > starts[-1] else 0)


def with_spare_rows(expected: HostArray, got: HostArray, arrays: Arrays) -> HostArray:
    """`expected`, but whatever a variant has left in the spare rows of a padded step."""
    used = arrays["query_starts"][-1]
    return np.concatenate((expected[:used], wide(got[used:])))


def planes_of(arrays: dict[str, _Plane]) -> dict[str, _Plane]:
    """The cache's planes among a case's arrays, where plane `k` is `k_blocks`."""
    return {name.removesuffix("_blocks"): each for name, each in arrays.items() if name.endswith("_blocks")}


def stored(kv_format: KvFormat | None, k_blocks: HostArray, v_blocks: HostArray) -> Arrays:
    """The arrays that hold these keys and values. An unused row is NaN, or in a format has every bit set."""
    if not kv_format:
        return {"k_blocks": k_blocks, "v_blocks": v_blocks}
    keys, values = k_blocks.astype(float32), v_blocks.astype(float32)
    planes = kv_format.encode(np.nan_to_num(keys), np.nan_to_num(values))
    for plane in planes.values():
        plane[np.isnan(keys[..., 0])] = np.full(plane.itemsize, 0xFF, np.uint8).view(plane.dtype)
    return {f"{name}_blocks": np.ascontiguousarray(plane) for name, plane in planes.items()}


def keys_and_values(kv_format: KvFormat | None, arrays: Arrays) -> tuple[HostArray, HostArray]:
    return kv_format.decode(planes_of(arrays)) if kv_format else (arrays["k_blocks"], arrays["v_blocks"])
