import numpy as np

from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
    Device,
    KvSplits,
    Limits,
    Variant,
    bfloat16,
    ceil_div,
    float16,
    hookimpl,
)

THREADS = 128
KEYS = 64  # per step of a thread block
SMALL_TILE, LARGE_TILE = 64, 128  # query rows of a prefill tile


class Flash(Attention):
    """Tensor cores: split-KV decode, and tiled prefill."""

    name = "flash"
    priority = 20
    dtypes = (bfloat16, float16)
    tensor_cores = True
    features = ("scale",)

    @classmethod
    def unsupported(cls, device: Device, spec: AttentionSpec) -> str | None:
        if spec.head_dim not in (64, 128):
            return f"it takes head sizes 64 and 128, not {spec.head_dim}"
        if spec.block_size % 16:
            return f"it needs a block_size that is a multiple of 16, not {spec.block_size}"
        return None

    def __init__(
        self, device: Device, spec: AttentionSpec, limits: Limits, *, chunk: int | None = None
    ) -> None:
        super().__init__(device, spec, limits)
        card = device.capabilities
        self.row_bytes = 2 * spec.head_dim

        # As many stages as leave room for two thread blocks on a multiprocessor.
        stage_bytes = 2 * KEYS * self.row_bytes
        stages = min(max((card.shared_per_multiprocessor // 2 - card.shared_reserved) // stage_bytes, 2), 4)
        self.decode_shared = stages * stage_bytes
        heads = max(count for count in range(1, 17) if spec.group % count == 0)
        defines = spec.defines | {"HEADS": heads, "STAGES": stages}
        self.decode = device.kernel("attention/flash_decode.cu", "flash_decode", defines)
        together = max(card.shared_per_multiprocessor // (self.decode_shared + card.shared_reserved), 1)
        self.splits = KvSplits(device, spec, limits, heads, card.multiprocessors * together, chunk)

        # A large tile of 128-wide results takes half of the registers, which leaves room for fewer scores.
        self.tile_keys = {SMALL_TILE: KEYS, LARGE_TILE: KEYS if spec.head_dim == 64 else KEYS // 2}
        self.prefill = {
            rows: device.kernel(
                "attention/flash_prefill.cu", "flash_prefill", spec.defines | {"ROWS": rows, "KEYS": keys}
            )
            for rows, keys in self.tile_keys.items()
        }
        self.most_tiles = (
            ceil_div(limits.max_num_batched_tokens * spec.group, SMALL_TILE) + limits.max_num_seqs
        )
        self.tile_rows = self.num_tiles = 0
        self.any_decode = True

    def plan(self, batch: Batch) -> None:
        self.any_decode = batch.decode_only or bool((batch.host_query_lens == 1).any())
        if self.any_decode:
            self.splits.plan(batch)
        if not batch.decode_only:
            self.plan_prefill(batch)

    def plan_prefill(self, batch: Batch) -> None:
        """Lists (sequence, first row) tiles, those with the most keys first."""
        spec, queries = self.spec, batch.host_query_lens
        rows = np.where(queries > 1, queries * spec.group, 0)
        fills_card = (
            rows.sum() // LARGE_TILE * spec.num_kv_heads >= 2 * self.device.capabilities.multiprocessors
        )
        self.tile_rows = LARGE_TILE if fills_card else SMALL_TILE
        counts = -(-rows // self.tile_rows)
        seqs = np.repeat(np.arange(batch.num_seqs), counts)
        first_rows = (np.arange(len(seqs)) - (counts.cumsum() - counts)[seqs]) * self.tile_rows
        keys = (batch.host_kv_lens - queries)[seqs] + first_rows // spec.group
        self.num_tiles = len(seqs)
        tiles = batch.field(self, self.most_tiles, 2).host
        tiles[: len(seqs)] = np.stack([seqs, first_rows], axis=1)[np.argsort(-keys)]

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        tables = batch.block_tables
        common = (q, k_blocks, v_blocks, out, tables, tables.shape[1], self.spec.scale)
        if not batch.decode_only:
            where = (batch.query_starts, batch.kv_lens, batch.field(self, self.most_tiles, 2).device)
            shared = (self.tile_rows + 2 * self.tile_keys[self.tile_rows]) * self.row_bytes
            grid = self.num_tiles * self.spec.num_kv_heads
            self.prefill[self.tile_rows](grid, THREADS, *common, *where, shared=shared)
        if self.any_decode:
            plan = self.splits.arguments(batch)
            self.decode(self.splits.grid(batch), THREADS, *common, *plan, shared=self.decode_shared)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Flash]
