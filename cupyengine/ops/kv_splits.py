"""Cuts decoding sequences into pieces of keys, so that a few long ones still fill the GPU.

This is the host's half of `cuda/include/kv_splits.cuh`. The sequences' keys are laid end to end on a line,
which is cut into ranges of one length. An item is the part of one sequence that lies in one range:

    keys     |--- sequence 0 ---|- 1 -|------- sequence 2 -------|
    ranges   |      0      |      1       |      2      |    3      |

The host says where each sequence ends and with which each range begins, and kernels work out the items.
"""

import numpy as np

from cupyengine.device import Array, Device, HostArray, float32, int32
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.upload import Field
from cupyengine.variant import Limits, ceil_div

_HEADER_WORDS, _SPAN_WORDS = 4, 8
_SEQ, _TOKEN, _QUERIES, _KV_LEN, _FIRST_KEY, _UNIT, _UNITS, _END = range(_SPAN_WORDS)  # struct KeySpan
_SLAB = 16
_ROUNDING = 64  # a slab for each of four warps
_MOST_SPLITS = 64  # of one sequence, under a fixed chunk


class KvSplits:
    """
    Owns the plan and the workspace of a split-KV decode. A thread block serves `heads` query heads of one
    KV head, and `resident` is how many such thread blocks the card runs at once. An item has up to `queries`
    of its sequence's rows.

    With `equal_ranges`, every resident thread block gets the same number of keys, and takes its items from
    an `ItemWalk`. Otherwise each sequence starts a range, so that a range is one item.

    With no fixed `chunk`, the ranges follow the batch, and so a sequence's rounding depends on its
    neighbours. With one, it depends on the sequence alone: a very long one takes a multiple of `chunk`,
    which bounds the workspace.
    """

    def __init__(
        self,
        device: Device,
        spec: AttentionSpec,
        limits: Limits,
        heads: int,
        resident: int,
        chunk: int | None,
        *,
        queries: int = 1,
        equal_ranges: bool = False,
    ) -> None:
        if chunk is not None and (type(chunk) is not int or chunk <= 0 or chunk % _ROUNDING):
            raise ValueError(f"chunk must be a positive multiple of {_ROUNDING}, not {chunk!r}")
        self._device, self._chunk, self._equal_ranges = device, chunk, equal_ranges
        self._queries, self._decode_queries = queries, spec.decode_queries
        # The keys that a KeyWalk visits, before its start is rounded down to a slab.
        self._window = spec.window and spec.window + ceil_div(spec.sinks, _SLAB) * _SLAB
        # An item's query and partial result cost as many bytes as 2.5 keys a head: at most 4% of these.
        self._smallest = _ROUNDING * max(heads, 2)
        if spec.kv_dtype.itemsize == 1:  # keys are half the size, and the block table counts for more
            self._smallest = 2 * _ROUNDING * (heads + 1)
        self._head_tiles = spec.num_heads // heads
        self._target = max(resident // self._head_tiles, 1)
        self._spans_per_seq = ceil_div(spec.decode_queries, queries)
        spans = limits.max_num_seqs * self._spans_per_seq

        # Ranges of total / target keys make at most `target` whole ones, and a last one per span.
        ranges = self._target + spans
        partials = max(ranges, 2 * self._target)  # a range that is shared ends one sequence and begins one
        if chunk:
            longest = limits.max_model_len
            if spec.window:
                longest = min(self._window + _SLAB + queries - 2, longest)
            partials = ranges = spans * min(ceil_div(longest, chunk), _MOST_SPLITS)
        self._words = _HEADER_WORDS + ceil_div(ranges, 4) * 4 + spans * _SPAN_WORDS
        # A field is uploaded whole at every step, and most steps fill little of a fixed chunk's table.
        self._own_table = (
            Field(np.zeros(self._words, int32), device.zeros(self._words, int32)) if chunk else None
        )
        self._spans = np.zeros((_SPAN_WORDS, spans), int32)
        self._one_query = np.array((range(spans), range(spans), [1] * spans), int32)  # _SEQ to _QUERIES
        self._partials = device.empty((partials, queries, spec.num_heads, spec.head_dim), float32)
        self._log_sums = device.empty((partials, queries, spec.num_heads), float32)
        self._arrivals = device.zeros((partials, self._head_tiles), int32)

    def plan(self, batch: Batch, kv_lens: HostArray | None = None) -> None:
        """
        Plans for the sequences of up to `spec.decode_queries` rows. `kv_lens` replaces the batch's, for a
        kernel that reads shorter block tables of its own.
        """
        # This runs at every step, where each NumPy call costs about as much as a launch in a graph.
        spans = self._list(batch, batch.host_kv_lens if kv_lens is None else kv_lens)
        keys = spans[_KV_LEN]
        if self._window:  # ranges start on a slab, so a window's first slab is partly masked
            spans[_FIRST_KEY] = np.maximum(keys - spans[_QUERIES] - (self._window - 1), 0) & -_SLAB
            keys = keys - spans[_FIRST_KEY]
        total = sum(keys.tolist())
        if self._equal_ranges and not self._chunk and 2 * total > self._target * self._smallest:
            range_units = self._share_ranges(spans, keys)
        else:  # with so few keys, sequences that shared a range would wait in line on an idle card
            range_units, chunk = 1, self._chunk_for(keys, total)
            spans[_UNIT] = chunk
            np.add.accumulate(_units(keys, 1, chunk, spans[_UNITS]), out=spans[_END])

        ends = spans[_END]
        cuts = np.arange(0, ends[-1] if len(ends) else 0, range_units, dtype=int32)
        table, at = self._table(batch), _HEADER_WORDS + (len(cuts) + 3) // 4 * 4
        words, used = table.host, at + spans.size
        words[0], words[1], words[2] = len(cuts), range_units, at
        words[_HEADER_WORDS : _HEADER_WORDS + len(cuts)] = ends.searchsorted(cuts, "right")
        words[at:used].reshape(-1, _SPAN_WORDS)[:] = spans.T
        if self._own_table:
            self._device.write(table.device[:used], words[:used])

    def grid(self, batch: Batch) -> int:
        """Thread blocks to launch. It depends on the number of sequences alone, as a graph needs."""
        last_ranges = 0 if self._equal_ranges else batch.num_seqs * self._spans_per_seq
        return (self._target + last_ranges) * self._head_tiles

    def arguments(self, batch: Batch) -> tuple[Array, Array, Array, Array]:
        """The kernel's `plan`, `partials`, `log_sums` and `arrivals`."""
        return self._table(batch).device, self._partials, self._log_sums, self._arrivals

    def _list(self, batch: Batch, kv_lens: HostArray) -> HostArray:
        """A column for each span, filled up to `_KV_LEN`. A sequence has one for every `queries` rows."""
        if batch.decode_only:
            spans = self._spans[:, : batch.num_seqs]
            spans[:_KV_LEN], spans[_KV_LEN] = self._one_query[:, : batch.num_seqs], kv_lens
            return spans
        rows = batch.host_query_lens
        counts = (rows + (self._queries - 1)) // self._queries * (rows <= self._decode_queries)
        seqs = self._one_query[_SEQ, : batch.num_seqs].repeat(counts)
        spans, left = self._spans[:, : len(seqs)], rows[seqs]  # from the span's first row on
        if self._spans_per_seq > 1:
            left -= (self._one_query[_SEQ, : len(seqs)] - seqs.searchsorted(seqs)) * self._queries
        spans[_SEQ], spans[_TOKEN] = seqs, batch.host_query_starts[1:][seqs] - left
        spans[_QUERIES] = np.minimum(left, self._queries)
        spans[_KV_LEN] = kv_lens[seqs] - left + spans[_QUERIES]
        return spans

    def _share_ranges(self, spans: HostArray, keys: HostArray) -> int:
        """Lays the spans end to end, in units of a slab, and returns the units of a range."""
        spans[_UNIT] = _SLAB
        units = _units(keys, _ROUNDING, _SLAB, spans[_UNITS])  # a shorter item takes no less time
        ends = np.add.accumulate(units, out=spans[_END])
        # A graph's padding must move no cut. It comes last, and each of it gets a range of its own.
        last = len(keys) - 1 if keys[-1] else int(keys.nonzero()[0][-1])
        total = int(ends[last])
        range_units = max(ceil_div(total, self._target), self._smallest // _SLAB)
        units[last] += -total % range_units
        ends[last] += -total % range_units
        if last + 1 < len(keys):
            units[last + 1 :] = range_units
            np.add.accumulate(units, out=ends)
        return range_units

    def _chunk_for(self, keys: HostArray, total: int) -> int | HostArray:
        """The keys of an item that is a whole range, for all these spans or for each."""
        if not self._chunk:
            return max(ceil_div(total, self._target * _ROUNDING) * _ROUNDING, self._smallest)
        reach = self._chunk * _MOST_SPLITS
        if total <= reach:
            return self._chunk
        chunks: HostArray = (np.maximum(keys - 1, 0) // reach + 1) * self._chunk
        return chunks

    def _table(self, batch: Batch) -> Field:
        return self._own_table or batch.field(self, self._words)


def _units(keys: HostArray, least: int, unit: int | HostArray, out: HostArray) -> HostArray:
    """Writes to `out` the units that hold these keys, or `least` keys."""
    units: HostArray = np.floor_divide(np.maximum(keys, least) + (unit - 1), unit, out=out)
    return units
