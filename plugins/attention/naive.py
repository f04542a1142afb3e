from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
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
    features = ("scale",)

    def __init__(self, device: Device, spec: AttentionSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.kernel = device.kernel("attention/naive.cu", "attention_naive", spec.defines)

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        grid = ceil_div(batch.num_tokens * self.spec.num_heads, THREADS)
        tables = batch.block_tables
        where = (batch.token_seqs, batch.positions, batch.kv_lens, tables, tables.shape[1])
        self.kernel(grid, THREADS, q, k_blocks, v_blocks, out, *where, batch.num_tokens, self.spec.scale)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Naive]
