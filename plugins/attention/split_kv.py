from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
    BlockScorer,
    Device,
    KvSplits,
    Limits,
    Variant,
    hookimpl,
    vector_width,
)

WARPS = 4
BLOCKS_PER_MULTIPROCESSOR = 4  # as in the kernel's __launch_bounds__


def shared_bytes(heads: int, head_dim: int) -> int:
    """sizeof(Shared): per warp its offsets, weights and state; then the queries, and room to align."""
    return WARPS * (8 * 32 + 4 * heads * (32 + head_dim + 10)) + 4 * heads * head_dim + 8


class SplitKv(Attention):
    """Split-KV on CUDA cores, for any dtype and head size."""

    name = "split_kv"
    priority = 10
    features = (
        *("scale", "sinks", "missing_blocks", "block_scores"),
        *("kv_format:fp8", "kv_format:int8", "multi_query", "mixed_graphs"),
    )

    def __init__(
        self, device: Device, spec: AttentionSpec, limits: Limits, *, chunk: int | None = None
    ) -> None:
        super().__init__(device, spec, limits)
        # As many heads as share a KV head and keep their results in about 32 registers.
        most = max(min(1024 // spec.head_dim, 8), 1)
        heads = max(count for count in range(1, most + 1) if spec.group % count == 0)
        self.head_tiles = spec.num_heads // heads
        self.shared = shared_bytes(heads, spec.head_dim)
        defines = {
            "HEADS": heads,
            "VECTOR": vector_width(spec.kv_dtype, spec.head_dim),
            "SHARED_BYTES": self.shared,
        }
        self.kernel = device.kernel(
            "attention/split_kv.cu", "attention_split_kv", spec.defines | defines, dependent=True
        )
        resident = device.capabilities.multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        self.splits = KvSplits(device, spec, limits, heads, resident, chunk, equal_ranges=True)
        self.scorer = BlockScorer(device, spec, limits)
        self.any_prefill = False

    def plan(self, batch: Batch) -> None:
        self.any_prefill = not batch.decode_only and batch.host_query_lens.max() > self.spec.decode_queries
        if not self.any_prefill:
            self.splits.plan(batch)

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        tables = batch.block_tables
        where = (batch.token_seqs, batch.positions, tables, tables.shape[1], self.spec.scale)
        grid = batch.num_tokens * self.head_tiles if self.any_prefill else self.splits.grid(batch)
        plan = (None,) * 4 if self.any_prefill else self.splits.arguments(batch)
        scales = map(batch.layer.planes.get, ("k_scales", "v_scales"))
        arrays = (q, k_blocks, v_blocks, *scales, out)
        self.kernel(grid, 32 * WARPS, *arrays, *where, *plan, self.scorer.log_totals, shared=self.shared)
        self.scorer.run(batch, q, k_blocks)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [SplitKv]
