"""The feature `block_scores` for any attention kernel that can leave its softmax totals."""

from cupyengine.device import Array, Device, float32
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.base import vector_width
from cupyengine.ops.batch import Batch
from cupyengine.variant import Limits, ceil_div

_THREADS = 128
_RESIDENT = 8  # thread blocks on a multiprocessor


class BlockScorer:
    """Owns the launch of `block_scores.cu`. Unless the spec asks for scores, it has and does nothing."""

    def __init__(self, device: Device, spec: AttentionSpec, limits: Limits) -> None:
        self.log_totals: Array | None = None
        """
        float32 [token, head]. For each sequence of one query, the attention kernel writes here the log2 of
        the sum of `exp(score)`.
        """
        if spec.block_scores:
            self.log_totals = device.empty((limits.max_num_batched_tokens, spec.num_heads), float32)
            defines = spec.defines | {"VECTOR": vector_width(spec.dtype, spec.head_dim)}
            self._kernel = device.kernel(
                "attention/block_scores.cu", "add_block_scores", defines, dependent=True
            )
            self._scale = spec.scale
            self._resident = device.capabilities.multiprocessors * _RESIDENT

    def run(self, batch: Batch, q: Array, k_blocks: Array) -> None:
        """After the attention kernel."""
        if self.log_totals is not None:
            assert batch.block_scores is not None
            tables, k_scales = batch.block_tables, batch.layer.planes.get("k_scales")
            arrays = (q, k_blocks, k_scales, self.log_totals, batch.block_scores)
            where = (batch.seats, batch.query_starts, batch.kv_lens, tables, tables.shape[1])
            grid = (batch.num_seqs, ceil_div(self._resident, batch.num_seqs))
            self._kernel(grid, _THREADS, *arrays, *where, self._scale)
