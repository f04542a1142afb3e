"""The steps before an attention case, for a variant that keeps memory of its own in each block."""

from dataclasses import replace

import numpy as np

from cupyengine.device import int32
from cupyengine.ops.attention import Attention
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.base import Arrays
from cupyengine.ops.cases.paging import Paging
from cupyengine.ops.small.unpack import locate
from cupyengine.variant import Limits

_CHUNK = 509  # a prime, so that chunks end inside blocks


class History:
    """Owns the variant's planes, and fills them as an engine would have: by a chunked prefill."""

    @staticmethod
    def limits(paging: Paging) -> Limits:
        """What the variant must be built for."""
        return replace(paging.limits, max_num_batched_tokens=max(paging.num_tokens, _CHUNK))

    def __init__(self, attention: Attention, paging: Paging, batch: Batch) -> None:
        """Adds the planes to the layer of `batch`, which is the case's own step."""
        self._attention, self._num_blocks, self._tables = attention, paging.num_blocks, batch.block_tables
        self._step = Batch(attention.device, attention.limits)
        self._step.layer = batch.layer
        self._replayed: Arrays | None = None
        pool = len(batch.layer.planes["k"])
        for name, plane in attention.block_planes.items():
            batch.layer.planes[name] = attention.device.zeros((pool, *plane.shape), plane.dtype)

    def replay(self, arrays: Arrays) -> None:
        """Shows the variant every token before the case's queries, once for each draw."""
        if arrays is self._replayed:  # a benchmark plans again, to time that
            return
        self._replayed = arrays
        attention, step, planes = self._attention, self._step, self._step.layer.planes
        device = attention.device
        for name in attention.block_planes:
            used = planes[name][-self._num_blocks :]  # a pool may be far larger than its case
            device.write(used, np.full(used.nbytes, 0xFF, np.uint8).view(used.dtype).reshape(used.shape))

        cached = arrays["kv_lens"] - np.diff(arrays["query_starts"])
        for table, length in zip(device.to_host(self._tables), cached.tolist(), strict=True):
            device.write(step.block_tables[0], table)
            for first in range(0, length, _CHUNK):
                end = min(first + _CHUNK, length)
                step.set_lengths(np.array([end - first], int32), np.array([end], int32))
                step.upload.send()
                where = (step.host_query_starts, step.host_kv_lens, table[None], attention.spec.block_size)
                for name, values in locate(*where).items():
                    device.write(getattr(step, name)[: len(values)], np.maximum(values, -1))  # a missing slot
                attention.update_planes(step, planes["k"], planes["v"])
