import numpy as np

from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
    Device,
    KvSplits,
    Limits,
    Plane,
    Variant,
    ceil_div,
    hookimpl,
    int32,
    vector_width,
)

THREADS = 128
BLOCKS_PER_MULTIPROCESSOR = 4


class Quest(Attention):
    """Approximate decode: reads only the blocks whose least and greatest keys promise the highest scores."""

    name = "quest"
    priority = -200  # below the reference, so that `auto` never takes it
    decode_only = True
    approximate = True
    features = ("scale",)

    @classmethod
    def unsupported(cls, device: Device, spec: AttentionSpec) -> str | None:
        if spec.window:
            return "it takes no sliding window"
        return f"it takes head sizes up to 1024, not {spec.head_dim}" if spec.head_dim > 1024 else None

    def __init__(
        self,
        device: Device,
        spec: AttentionSpec,
        limits: Limits,
        *,
        fraction: float = 0.25,
        min_blocks: int = 4,
        dense_layers: int = 2,
    ) -> None:
        """
        It reads `fraction` of a sequence's blocks, rounded up, and at least `min_blocks`. The model's first
        `dense_layers`, whose attention is spread widely, read them all.
        """
        super().__init__(device, spec, limits)
        if type(fraction) not in (int, float) or not 0 < fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {fraction!r}")
        for name, value, least in (("min_blocks", min_blocks, 2), ("dense_layers", dense_layers, 0)):
            if type(value) is not int or value < least:
                raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
        self.dense_layers = dense_layers
        blocks = np.arange(limits.max_blocks_per_seq + 1)
        wanted = np.maximum(np.ceil(np.round(fraction * blocks, 6)), min_blocks)
        self.unread = (np.maximum(blocks - wanted, 0) * spec.block_size).astype(int32)
        """By a sequence's number of blocks, the keys that are not read."""

        most = min(1024 // spec.head_dim, 8)  # as in `split_kv`
        heads = max(count for count in range(1, most + 1) if spec.group % count == 0)
        defines = spec.defines | {"HEADS": heads, "VECTOR": vector_width(spec.dtype, spec.head_dim)}
        self.update, self.rank, self.choose, self.attend = (
            device.kernel("attention/quest.cu", f"quest_{name}", defines, dependent=True)
            for name in ("update", "rank", "choose", "attend")
        )
        self.resident = device.capabilities.multiprocessors * BLOCKS_PER_MULTIPROCESSOR
        self.dense, self.sparse = (
            KvSplits(device, spec, limits, heads, self.resident, None) for _ in range(2)
        )
        self.chosen = device.empty((limits.max_num_seqs, spec.num_kv_heads, limits.max_blocks_per_seq), int32)

    @property
    def block_planes(self) -> dict[str, Plane]:
        return {"key_bounds": Plane(self.spec.dtype, (self.spec.num_kv_heads, 2, self.spec.head_dim))}

    def update_planes(self, batch: Batch, k_blocks: Array, v_blocks: Array) -> None:
        if batch.layer.index >= self.dense_layers:
            where = (batch.slots, batch.token_seqs, batch.query_starts)
            self.update(batch.num_tokens, THREADS, k_blocks, batch.layer.planes["key_bounds"], *where)

    def plan(self, batch: Batch) -> None:
        """How much is read depends on the lengths alone, so the host can plan before the device chooses."""
        lengths = batch.host_kv_lens
        read_lens = batch.field(self, self.limits.max_num_seqs).host[: batch.num_seqs]
        read_lens[:] = lengths - self.unread[-(-lengths // self.spec.block_size)]
        self.sparse.plan(batch, read_lens)
        if self.dense_layers:
            self.dense.plan(batch)

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        dense = batch.layer.index < self.dense_layers
        read_lens = batch.kv_lens if dense else batch.field(self, self.limits.max_num_seqs).device
        grid, stride = (batch.num_seqs, self.spec.num_kv_heads), batch.block_tables.shape[1]
        where = (batch.kv_lens, read_lens, batch.block_tables, stride, self.chosen)
        if not dense:
            slices = min(ceil_div(self.resident, grid[0] * grid[1]), ceil_div(stride, THREADS))
            self.rank((*grid, slices), THREADS, q, batch.layer.planes["key_bounds"], *where)
        self.choose(grid, 32, *where)
        splits = self.dense if dense else self.sparse
        arrays = (q, k_blocks, v_blocks, out, self.chosen)
        self.attend(splits.grid(batch), THREADS, *arrays, stride, self.spec.scale, *splits.arguments(batch))


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Quest]
