from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
    BlockScorer,
    Device,
    Limits,
    Variant,
    ceil_div,
    hookimpl,
)

THREADS = 64


class Naive(Attention):
    """A thread per query and head: boring and correct."""

    name = "naive"
    features = (
        *("scale", "sinks", "missing_blocks", "block_scores"),
        *("kv_format:fp8", "kv_format:int8", "multi_query", "mixed_graphs"),
    )

    def __init__(self, device: Device, spec: AttentionSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.kernel = device.kernel("attention/naive.cu", "attention_naive", spec.defines, dependent=True)
        self.scorer = BlockScorer(device, spec, limits)

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        grid = ceil_div(batch.num_tokens * self.spec.num_heads, THREADS)
        tables = batch.block_tables
        scales = map(batch.layer.planes.get, ("k_scales", "v_scales"))
        where = (batch.token_seqs, batch.positions, batch.kv_lens, tables)
        rest = (self.scorer.log_totals, tables.shape[1], batch.num_tokens, self.spec.scale)
        self.kernel(grid, THREADS, q, k_blocks, v_blocks, *scales, out, *where, *rest)
        self.scorer.run(batch, q, k_blocks)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Naive]
