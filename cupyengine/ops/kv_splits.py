"""Cuts decoding sequences into chunks of keys, so that a few long ones still fill the GPU.

This is the host's half of `cuda/include/kv_splits.cuh`.
"""

import numpy as np

from cupyengine.device import Array, Device, HostArray, float32, int32
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.upload import Field
from cupyengine.variant import Limits, ceil_div

_ITEM_WORDS = 8  # struct Item
_ROUNDING = 64
_MOST_SPLITS = 64  # of one sequence, under a fixed chunk


class KvSplits:
    """
    A thread block serves one item (a chunk of one sequence) for `heads` query heads of one KV head.
    `resident` is how many such thread blocks the card runs at once. With no fixed `chunk`, its length
    follows the batch, and so a sequence's rounding depends on its neighbours. With one, it depends on
    the sequence alone: a very long one takes a multiple of `chunk`, which bounds the workspace.
    """

    def __init__(
        self,
        device: Device,
        spec: AttentionSpec,
        limits: Limits,
        heads: int,
        resident: int,
        chunk: int | None,
    ) -> None:
        if chunk is not None and (type(chunk) is not int or chunk <= 0 or chunk % _ROUNDING):
            raise ValueError(f"chunk must be a positive multiple of {_ROUNDING}, not {chunk!r}")
        self._device = device
        # The keys that a KeyWalk visits, before its start is rounded down to a slab.
        self._window = spec.window and spec.window + ceil_div(spec.sinks, 16) * 16
        self._chunk = chunk
        # An item's queries and partial results cost as many bytes as 2.5 keys a head: at most 4% of these.
        self._smallest = _ROUNDING * max(heads, 2)
        if spec.kv_dtype.itemsize == 1:  # keys are half the size, and the block table counts for more
            self._smallest = 2 * _ROUNDING * (heads + 1)
        self._head_tiles = spec.num_heads // heads
        self._target = max(resident // self._head_tiles, 1)
        # Chunks of total / target keys make at most `target` whole ones, and a last one per sequence.
        self._most = self._target + limits.max_num_seqs
        self._own_table: Field | None = None
        if chunk:
            longest = min(self._window + 15, limits.max_model_len) if spec.window else limits.max_model_len
            self._most = limits.max_num_seqs * min(ceil_div(longest, chunk), _MOST_SPLITS)
            # A field is uploaded whole at every step, and most steps fill little of a table this long.
            shape = (1 + self._most, _ITEM_WORDS)
            self._own_table = Field(np.zeros(shape, int32), device.zeros(shape, int32))
        self._counting = np.arange(self._most, dtype=int32)
        self._partials = device.empty((self._most, spec.num_heads, spec.head_dim), float32)
        self._log_sums = device.empty((self._most, spec.num_heads), float32)
        self._arrivals = device.zeros((self._most, self._head_tiles), int32)

    def plan(self, batch: Batch, kv_lens: HostArray | None = None) -> None:
        """
        Lists the items of the sequences that have one query, longest first. `kv_lens` replaces the batch's,
        for a kernel that reads shorter block tables of its own.
        """
        # This runs at every step, where each NumPy call costs about as much as a launch in a graph.
        seqs = self._counting[: batch.num_seqs]
        tokens, ends = seqs, batch.host_kv_lens if kv_lens is None else kv_lens
        if not batch.decode_only:
            seqs = seqs[batch.host_query_lens == 1]
            tokens, ends = batch.host_query_starts[seqs], ends[seqs]
        # Chunks start on a slab of 16 keys, so a window's first slab is partly masked.
        spans = ends - (np.maximum(ends - self._window, 0) & -16) if self._window else ends
        chunk = self._chunk_for(spans)
        splits = np.maximum(spans + (chunk - 1), chunk) // chunk
        firsts = np.add.accumulate(splits, dtype=int32) - splits

        # A row per member of Item. Partial p starts `p - first` chunks into its sequence's span.
        items = np.array((seqs, tokens, ends, splits, firsts, ends - spans - firsts * chunk, ends, ends))
        items = items.repeat(splits, axis=1)
        count, starts, stops = items.shape[1], items[5], items[6]
        items[7] = self._counting[:count]
        if not isinstance(chunk, int):
            chunk = chunk.repeat(splits)
        starts += items[7] * chunk
        np.minimum(starts + chunk, stops, out=stops)
        table = self._table(batch)
        table.host[0, 0] = count
        table.host[1 : count + 1] = items.take((starts - stops).argsort(), axis=1).T
        if table is self._own_table:
            self._device.write(table.device[: count + 1], table.host[: count + 1])

    def grid(self, batch: Batch) -> int:
        """Thread blocks to launch. It depends on the number of sequences alone, as a graph needs."""
        return (self._target + batch.num_seqs) * self._head_tiles

    def arguments(self, batch: Batch) -> tuple[Array, Array, Array, Array]:
        """The kernel's `plan`, `partials`, `log_sums` and `arrivals`."""
        return self._table(batch).device, self._partials, self._log_sums, self._arrivals

    def _chunk_for(self, spans: HostArray) -> int | HostArray:
        """The keys of an item, for all these sequences or for each."""
        if not self._chunk:
            return max(ceil_div(sum(spans.tolist()), self._target * _ROUNDING) * _ROUNDING, self._smallest)
        reach = self._chunk * _MOST_SPLITS
        if max(spans.tolist(), default=0) <= reach:
            return self._chunk
        chunks: HostArray = (np.maximum(spans - 1, 0) // reach + 1) * self._chunk
        return chunks

    def _table(self, batch: Batch) -> Field:
        return self._own_table or batch.field(self, 1 + self._most, _ITEM_WORDS)  # row 0 holds the count
