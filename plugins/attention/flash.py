from typing import Any

import numpy as np

from cupyengine.plugin import (
    Array,
    Attention,
    AttentionSpec,
    Batch,
    BlockScorer,
    Device,
    HostArray,
    Kernel,
    KvSplits,
    Limits,
    RopeSpec,
    RopeWeights,
    Variant,
    bfloat16,
    ceil_div,
    float16,
    hookimpl,
    vector_width,
)

HEAD_SIZES = (64, 80, 96, 128, 256)
PREFILL_THREADS = 128
SLAB = 16  # keys
SMALL_TILE, LARGE_TILE = 64, 128  # query rows of a prefill tile
NO_ROPE = (None, None, None, None, None, 0.0)  # the decode kernel's last arguments, when it is given `q`


def stage_bytes(spec: AttentionSpec) -> int:
    """sizeof(Stage): a slab of keys and one of values, with their scales."""
    scale_bytes = 4 if "KV_INT8" in spec.defines else 0
    return 2 * SLAB * (spec.head_dim * spec.kv_dtype.itemsize + scale_bytes)


def rotated_bytes(spec: AttentionSpec, rows: int) -> int:
    """sizeof(Rotated): a decode tile's queries, and the new keys and values with their scales."""
    pitch = spec.head_dim | 16 if spec.kv_format else spec.head_dim + 8
    new_token = 2 * (spec.head_dim * spec.kv_dtype.itemsize + 4)
    return rows * pitch * spec.dtype.itemsize + spec.decode_queries * new_token


def decode_rows(spec: AttentionSpec) -> tuple[int, int, int]:
    """
    A decode thread block's query heads, of one KV head; how many of a sequence's queries it takes; and the
    warps of a team, each with a tile of those rows. So chosen, the cache is read as few times as can be.
    """
    tile_rows, teams = (16, (1, 2, 4)) if spec.head_dim <= 128 else (8, (1, 2))
    plans = [
        (heads, min(spec.decode_queries, team * tile_rows // heads), team)
        for team in (teams if spec.decode_queries > 1 else (1,))
        for heads in range(team * tile_rows, 0, -1)
        if spec.group % heads == 0
    ]
    return min(plans, key=lambda plan: spec.group // plan[0] * ceil_div(spec.decode_queries, plan[1]))


def tile_keys(spec: AttentionSpec, arch: int) -> dict[int, int]:
    """By the rows of a prefill tile, the keys of one step. The results leave few registers for scores."""
    if spec.head_dim > 128:
        return {SMALL_TILE: 32}
    # At 128 a large tile takes every register. A window still fits on sm_80 to sm_90; other extras spill.
    extras = spec.kv_format or spec.sinks or spec.missing_blocks or (spec.window and not 80 <= arch <= 90)
    if spec.head_dim == 128 and extras:
        return {SMALL_TILE: 64}
    return {SMALL_TILE: 64, LARGE_TILE: 64 if spec.head_dim == 64 else 32}


def prefill_bytes(spec: AttentionSpec, arch: int) -> dict[int, int]:
    """By the rows of a tile, sizeof(Shared)."""
    row_bytes = spec.head_dim * spec.dtype.itemsize
    return {rows: (rows + 2 * keys) * row_bytes for rows, keys in tile_keys(spec, arch).items()}


class Flash(Attention):
    """Tensor cores: split-KV decode, and tiled prefill."""

    name = "flash"
    priority = 20
    dtypes = (bfloat16, float16)
    tensor_cores = True
    features = (
        *("scale", "sinks", "missing_blocks", "block_scores"),
        *("kv_format:fp8", "kv_format:int8", "multi_query", "mixed_graphs"),
    )

    @classmethod
    def unsupported(cls, device: Device, spec: AttentionSpec) -> str | None:
        if spec.head_dim not in HEAD_SIZES:
            return f"it takes head sizes 64, 80, 96, 128 and 256, not {spec.head_dim}"
        if spec.block_size % 16:
            return f"it needs a block_size that is a multiple of 16, not {spec.block_size}"
        card = device.capabilities
        least_for_decode = 4 * stage_bytes(spec)  # two warps of two stages
        needed = max(least_for_decode, *prefill_bytes(spec, card.arch).values())
        if needed > (room := card.shared_per_block):
            return f"it needs {needed // 1024} KiB of shared memory, and this card has {room // 1024}"
        if card.arch < 80 and spec.head_dim > 128 and "KV_INT8" in spec.defines:
            return f"sm_{card.arch} has too few registers for int8 at head size {spec.head_dim}"
        return None

    def __init__(
        self, device: Device, spec: AttentionSpec, limits: Limits, *, chunk: int | None = None
    ) -> None:
        super().__init__(device, spec, limits)
        card = device.capabilities
        heads, queries, team = decode_rows(spec)

        # A team's rings must hold its final state. Beyond that, a ring has as many stages as leave room for
        # two thread blocks on a multiprocessor. A card with no room for four warps gets two.
        stage, self.rope_shared = stage_bytes(spec), rotated_bytes(spec, heads * queries)
        fewest = max(ceil_div(4 * heads * queries * (spec.head_dim + 10), team * stage), 2)
        warps = 4 if 4 * fewest * stage <= card.shared_per_block else 2
        room = card.shared_per_multiprocessor // 2 - card.shared_reserved - self.rope_shared
        stages = min(max(room // (warps * stage), fewest), 8 // spec.kv_dtype.itemsize)
        self.decode_threads, self.decode_shared = 32 * warps, warps * stages * stage
        together = self.together(self.decode_shared)
        self.decode_defines = spec.defines | {
            "HEADS": heads,
            "ITEM_QUERIES": queries,
            "DECODE_QUERIES": spec.decode_queries,
            "THREADS": self.decode_threads,
            "TEAM": team,
            "STAGES": stages,
            "RESIDENT": together,
        }
        self.decode = self.decode_kernel(spec.head_dim)
        self.fused: dict[RopeSpec, Kernel] = {}
        resident = card.multiprocessors * together
        self.splits = KvSplits(
            device, spec, limits, heads, resident, chunk, queries=queries, equal_ranges=True
        )
        self.scorer = BlockScorer(device, spec, limits)

        self.prefill = {
            rows: device.kernel(
                "attention/flash_prefill.cu",
                "flash_prefill",
                spec.defines | {"ROWS": rows, "KEYS": keys},
                dependent=True,
            )
            for rows, keys in tile_keys(spec, card.arch).items()
        }
        self.prefill_shared = prefill_bytes(spec, card.arch)
        self.table_shape = 1 + self.most_tiles(limits.max_num_batched_tokens, limits.max_num_seqs), 2
        self.tiles: dict[int, int] = {}
        """By the rows of a prefill tile, how many this step launches."""
        self.any_decode = True

    def together(self, shared: int) -> int:
        """The thread blocks with so much shared memory that a multiprocessor holds at once."""
        card = self.device.capabilities
        if shared > card.shared_per_block:
            return 0
        fit = max(card.shared_per_multiprocessor // (shared + card.shared_reserved), 1)
        return min(fit, 2) if self.spec.head_dim >= 128 else fit  # a third would make them spill

    def decode_kernel(self, rotary_dim: int) -> Kernel:
        vector = vector_width(self.spec.dtype, self.spec.head_dim // 2, rotary_dim // 2)
        defines = self.decode_defines | {"ROTARY_DIM": rotary_dim, "VECTOR": vector}
        return self.device.kernel("attention/flash_decode.cu", "flash_decode", defines, dependent=True)

    def fuse_rope(self, rope: RopeSpec) -> bool:
        """Not where it would cost a resident thread block, nor for block scores, which need `q` again."""
        half = rope.head_dim // 2
        if (
            self.spec.block_scores
            or half > 32 * vector_width(rope.dtype, half, rope.rotary_dim // 2)  # a head must fit in a warp
            or self.together(self.decode_shared + self.rope_shared) < self.together(self.decode_shared)
        ):
            return False
        if rope not in self.fused:
            self.fused[rope] = self.decode_kernel(rope.rotary_dim)
        return True

    def plan(self, batch: Batch) -> None:
        self.tiles, self.any_decode = {}, True
        if not batch.decode_only and (prefills := batch.host_query_lens > self.spec.decode_queries).any():
            self.plan_prefill(batch, batch.host_query_lens * prefills)
            self.any_decode = batch.padded or not prefills.all()
        if self.any_decode:
            self.splits.plan(batch)

    def plan_prefill(self, batch: Batch, tokens: HostArray) -> None:
        """Lists (sequence, first row) tiles for so many tokens of each, those with the most keys first."""
        spec = self.spec
        tile_rows = self.tile_rows(int(tokens.sum()))
        counts = -(-tokens * spec.group // tile_rows)
        seqs = np.repeat(np.arange(batch.num_seqs), counts)
        first_rows = (np.arange(len(seqs)) - (counts.cumsum() - counts)[seqs]) * tile_rows
        keys = (batch.host_kv_lens - tokens)[seqs] + first_rows // spec.group
        table = batch.field(self, *self.table_shape).host
        table[0] = len(seqs), tile_rows
        table[1 : 1 + len(seqs)] = np.stack([seqs, first_rows], axis=1)[np.argsort(-keys)]
        self.tiles = {tile_rows: len(seqs)}
        if batch.padded:  # the size of a tile changes the rounding, so a graph has each that it may need
            sizes = (SMALL_TILE, self.tile_rows(batch.num_tokens))
            self.tiles = {rows: self.most_tiles(batch.num_tokens, batch.num_seqs, rows) for rows in sizes}

    def tile_rows(self, tokens: int) -> int:
        """Large tiles, if they fill the card."""
        large_tiles = tokens * self.spec.group // LARGE_TILE * self.spec.num_kv_heads
        return (
            max(self.prefill) if large_tiles >= 2 * self.device.capabilities.multiprocessors else SMALL_TILE
        )

    def most_tiles(self, tokens: int, seqs: int, rows: int = SMALL_TILE) -> int:
        return tokens * self.spec.group // rows + seqs

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        common = (q, *self.operands(batch, k_blocks, v_blocks, out))
        for rows, count in self.tiles.items():
            where = (batch.query_starts, batch.kv_lens, batch.field(self, *self.table_shape).device)
            grid = count * self.spec.num_kv_heads
            self.prefill[rows](grid, PREFILL_THREADS, *common, *where, shared=self.prefill_shared[rows])
        if self.any_decode:
            grid, plan = self.splits.grid(batch), (*self.splits.arguments(batch), self.scorer.log_totals)
            self.decode(grid, self.decode_threads, *common, *plan, *NO_ROPE, shared=self.decode_shared)
            self.scorer.run(batch, q, k_blocks)

    def run_with_rope(
        self,
        batch: Batch,
        rope: RopeSpec,
        qkv: Array,
        weights: RopeWeights,
        k_blocks: Array,
        v_blocks: Array,
        out: Array,
    ) -> None:
        common = (None, *self.operands(batch, k_blocks, v_blocks, out))
        grid, plan = self.splits.grid(batch), (*self.splits.arguments(batch), None)
        unrotated = (qkv, weights.rotations, weights.head_norms, batch.slots, batch.query_starts, rope.eps)
        shared = self.decode_shared + self.rope_shared
        self.fused[rope](grid, self.decode_threads, *common, *plan, *unrotated, shared=shared)

    def operands(self, batch: Batch, k_blocks: Array, v_blocks: Array, out: Array) -> tuple[Any, ...]:
        """What both kernels take after `q`."""
        tables, scales = batch.block_tables, map(batch.layer.planes.get, ("k_scales", "v_scales"))
        return k_blocks, v_blocks, *scales, out, tables, tables.shape[1], self.spec.scale


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Flash]
