"""Causal depthwise convolution over packed sequences, with its state in the paged blocks.

Each block has a ring of `width - 1` rows. Position `p` leaves its input in row `p % (width - 1)` of
its own block's ring, and later steps find it through the block table. A full block thus holds what
its successor needs, so prefix hits, forks and preemption ask nothing of an allocator.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cupyengine.device import Array, DType, HostArray
from cupyengine.errors import InputError
from cupyengine.ops.base import OnHost, Operation, wide
from cupyengine.ops.batch import Batch


@dataclass(frozen=True)
class ConvSpec:
    dtype: DType
    channels: int
    width: int
    block_size: int = 16
    silu: bool = False
    """Applied after the bias."""
    gated: bool = False
    """A row of the input is `b`, `c` and `x`, and the result is `c * conv(b * x)`, as in LFM2."""

    def __post_init__(self) -> None:
        if self.width < 2:
            raise InputError(f"a causal convolution needs a width of 2 or more, not {self.width}")

    @property
    def input_size(self) -> int:
        return self.channels * (3 if self.gated else 1)

    @property
    def defines(self) -> dict[str, int | DType]:
        """The spec as `-D` options."""
        return {
            "DTYPE": self.dtype,
            "CHANNELS": self.channels,
            "TAPS": self.width,
            "BLOCK_SIZE": self.block_size,
            "SILU": self.silu,
            "GATED": self.gated,
        }


class Conv(Operation[ConvSpec], ABC):
    """One instance serves every layer with the same spec."""

    kind = "conv"

    @abstractmethod
    def run(self, batch: Batch, x: Array, taps: Array, bias: Array | None, rings: Array, out: Array) -> None:
        """
        Once a layer. `x` is [token, input_size], `taps` [tap, channel], `rings` [block, width - 1, channel]
        and `out` [token, channel]. The last tap weighs the token itself, and positions below 0 are zeros.
        `b * x` is rounded to the storage type, so that a result cannot depend on where a chunk ends.

        Leaves the rings as if each token had written its row in turn. Other rows may hold NaN, and must
        not change. A sequence of length 0 gets zeros.
        """


def convolve(
    spec: ConvSpec,
    x: HostArray,
    taps: HostArray,
    bias: HostArray | None,
    rings: HostArray,
    query_starts: HostArray,
    kv_lens: HostArray,
    block_tables: HostArray,
) -> HostArray:
    """Goes token by token, and updates `rings` in place."""
    history, gates = spec.width - 1, np.ones((len(x), 1))
    if spec.gated:
        b, gates, x = np.split(wide(x), 3, axis=-1)
        x = (b * x).astype(spec.dtype)
    out = np.zeros(x.shape)
    for seq in np.flatnonzero(kv_lens):
        first, end = query_starts[seq : seq + 2]
        for token, position in enumerate(range(kv_lens[seq] - (end - first), kv_lens[seq]), first):
            seen = np.arange(max(position - history, 0), position + 1)
            blocks, rows = block_tables[seq, seen // spec.block_size], seen % history
            window = wide(np.vstack([rings[blocks[:-1], rows[:-1]], x[token]]))
            total = (window * wide(taps[-len(seen) :])).sum(0) + (0 if bias is None else wide(bias))
            out[token] = gates[token] * (total * np.exp(-np.logaddexp(0, -total)) if spec.silu else total)
            rings[blocks[-1], rows[-1]] = x[token]
    return out


class ReferenceConv(OnHost, Conv):
    """NumPy in float64, on the host."""

    def run(self, batch: Batch, x: Array, taps: Array, bias: Array | None, rings: Array, out: Array) -> None:
        read = self.device.to_host
        tables = read(batch.block_tables[: batch.num_seqs])
        in_use = np.arange(tables.shape[1]) * self.spec.block_size < batch.host_kv_lens[:, None]
        rings = rings[: int(tables[in_use].max(initial=0)) + 1]  # the rest of the pool need not be copied
        state, weights = read(rings), (read(taps), None if bias is None else read(bias))
        lengths = (batch.host_query_starts, batch.host_kv_lens)
        result = convolve(self.spec, read(x), *weights, state, *lengths, tables)
        self.device.write(rings, state)
        self.device.write(out, result.astype(out.dtype))
