"""Cases for the operations that maintain the cache and the batch: rope, block copy and unpack."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Device, bfloat16, float16, float32, int32
from cupyengine.ops.base import wide
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.cases.paging import Paging, start
from cupyengine.ops.kv_format import token_bytes
from cupyengine.ops.small.block_copy import BlockCopySpec
from cupyengine.ops.small.rope import RopeSpec, RopeWeights, rotate
from cupyengine.ops.small.unpack import UPDATE_WORDS, SeatStore
from cupyengine.variant import Limits, ceil_div


@dataclass(frozen=True)
class RopeCase(Case):
    spec: RopeSpec
    kv_lens: tuple[int, ...]
    query_lens: tuple[int, ...]
    unrotated: bool = False
    head_norms: bool = False

    @property
    def paging(self) -> Paging:
        return Paging(self.query_lens, self.kv_lens, self.spec.block_size)

    def constants(self, rng: np.random.Generator) -> Arrays:
        spec, weights = self.spec, {}
        if not self.unrotated:
            angles = rng.uniform(0, 2 * np.pi, (max(self.kv_lens), spec.rotary_dim // 2))
            weights["rotations"] = np.hstack([np.cos(angles), np.sin(angles)]).astype(float32)
        if self.head_norms:
            weights["head_norms"] = (1 + normal(rng, (2, spec.head_dim), float32, 0.3)).astype(spec.dtype)
        return weights

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, paging = self.spec, self.paging
        blocks = (paging.num_blocks, spec.num_kv_heads, spec.block_size, spec.head_dim)
        width = (spec.num_heads + 2 * spec.num_kv_heads) * spec.head_dim
        return paging.arrays(rng) | {
            "qkv": normal(rng, (paging.num_tokens, width), spec.dtype, 2),
            "q": unwritten((paging.num_tokens, spec.num_heads, spec.head_dim), spec.dtype),
            "k_blocks": unwritten(blocks, spec.dtype),
            "v_blocks": unwritten(blocks, spec.dtype),
        }

    def expected(self, arrays: Arrays) -> Arrays:
        weights = (arrays.get("rotations"), arrays.get("head_norms"))
        q, k, v = rotate(self.spec, arrays["qkv"], arrays["positions"], *weights)
        live = arrays["slots"] >= 0
        blocks, rows = np.divmod(arrays["slots"][live], self.spec.block_size)
        k_blocks, v_blocks = wide(arrays["k_blocks"]), wide(arrays["v_blocks"])
        k_blocks[blocks, :, rows], v_blocks[blocks, :, rows] = k[live], v[live]
        return {"q": q, "k_blocks": k_blocks, "v_blocks": v_blocks}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        rope, batch = build(device, self.spec, self.paging.limits), self.paging.batch(device, buffers)
        weights = RopeWeights(buffers.get("rotations"), buffers.get("head_norms"))
        outputs = [buffers[name] for name in ("q", "k_blocks", "v_blocks")]
        return Call(
            lambda: rope.run(batch, buffers["qkv"], weights, *outputs), lambda arrays: start(batch, arrays)
        )

    def cost(self) -> Cost:
        spec = self.spec
        heads = 2 * (spec.num_heads + spec.num_kv_heads) * spec.head_dim * spec.dtype.itemsize
        stored = token_bytes(spec.kv_format, spec.dtype, spec.num_kv_heads, spec.head_dim)
        angles = 0 if self.unrotated else 4 * spec.rotary_dim
        return Cost(self.paging.num_tokens * (heads + stored + angles), 0)


@dataclass(frozen=True)
class BlockCopyCase(Case):
    spec: BlockCopySpec
    planes: int
    copies: int
    chained: bool = False
    """Among a few blocks, so that one is a source and then a destination. Otherwise none is used twice."""

    def arrays(self, rng: np.random.Generator) -> Arrays:
        count = 6 if self.chained else 2 * self.copies
        pairs = (
            [rng.permutation(count)[:2] for _ in range(self.copies)]
            if self.chained
            else rng.permutation(count)
        )
        shape, dtype = (self.planes, count, self.spec.block_elements), self.spec.dtype
        blocks = normal(rng, shape, dtype) if dtype in FLOATS else rng.integers(0, 256, shape, np.uint8)
        return {"blocks": blocks, "pairs": np.array(pairs, int32).reshape(-1, 2)}

    def expected(self, arrays: Arrays) -> Arrays:
        blocks = wide(arrays["blocks"])
        for source, destination in arrays["pairs"]:
            blocks[:, destination] = blocks[:, source]
        return {"blocks": blocks}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        copier = build(device, self.spec, Limits())
        return Call(lambda: copier.run(buffers["blocks"], buffers["pairs"]))

    def cost(self) -> Cost:
        return Cost(2 * self.planes * self.copies * self.spec.block_elements * self.spec.dtype.itemsize, 0)


@dataclass(frozen=True)
class UnpackCase(Case):
    """Draws a finished batch, and takes out of the store the parts that the upload then brings."""

    kv_lens: tuple[int, ...]
    query_lens: tuple[int, ...]
    block_size: int
    spare_rows: int = 0

    _FILLED = ("block_tables", "token_ids", "positions", "slots", "token_seqs", "seat_tables", "seat_tokens")

    @property
    def paging(self) -> Paging:
        return Paging(self.query_lens, self.kv_lens, self.block_size, self.spare_rows)

    def arrays(self, rng: np.random.Generator) -> Arrays:
        want, limits = self.paging.arrays(rng), self.paging.limits
        seats = rng.permutation(limits.max_num_seqs)
        want["seat_tables"] = want["block_tables"][np.argsort(seats)]
        want["seat_tokens"] = rng.integers(1, 1000, (len(seats), limits.max_model_len + 1), int32)
        want["token_ids"] = want["seat_tokens"][seats[want["token_seqs"]], want["positions"]] * (
            want["slots"] >= 0
        )

        given = {name: np.zeros_like(want[name]) for name in self._FILLED[:5]}
        given |= {name: want[name].copy() for name in self._FILLED[5:]}
        updates = np.zeros((len(seats), UPDATE_WORDS), int32)
        tail: list[int] = []
        for seq, (seat, length) in enumerate(zip(seats, want["kv_lens"].tolist(), strict=True)):
            blocks, queries = (
                ceil_div(length, self.block_size),
                np.diff(want["query_starts"])[seq] * (length > 0),
            )
            first, new_tokens = rng.integers(blocks + 1), rng.integers(queries + 1)
            updates[seq] = seat, len(tail), first, blocks - first, new_tokens
            new_at = length - queries
            for part in (
                given["seat_tables"][seat, first:blocks],
                given["seat_tokens"][seat, new_at:][:new_tokens],
            ):
                tail += part.tolist()
                part[:] = 0
        given["tail"] = np.zeros(want["block_tables"].size + len(want["slots"]), int32)
        given["tail"][: len(tail)] = tail
        return want | given | {"updates": updates} | {f"right {name}": want[name] for name in self._FILLED}

    def expected(self, arrays: Arrays) -> Arrays:
        return {name: arrays[f"right {name}"] for name in self._FILLED}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        unpack, batch = build(device, None, self.paging.limits), self.paging.batch(device, buffers)
        store = SeatStore(device, self.paging.limits)
        batch.token_ids, store.tables, store.tokens = (buffers[n] for n in ("token_ids", *self._FILLED[5:]))

        def plan(arrays: Arrays) -> None:
            start(batch, arrays)
            batch.upload.tail.host[:] = arrays["tail"]
            batch.upload.send(len(arrays["tail"]))

        return Call(lambda: unpack.run(batch, buffers["updates"], store), plan)

    def cost(self) -> Cost:
        return Cost(4 * (2 * (self.paging.num_blocks - 2) + 5 * self.paging.num_tokens), 0)


_KV_LENS, _QUERY_LENS = (0, 1, 17, 40, 300), (1, 1, 17, 9, 1)


def rope_cases() -> list[Case]:
    specs = [*(RopeSpec(dtype, 15, 5, 64) for dtype in FLOATS), RopeSpec(float32, 7, 7, 22, block_size=5)]
    specs.append(RopeSpec(bfloat16, 28, 4, 128, block_size=32))
    specs.append(RopeSpec(float16, 3, 3, 80, unrotated_dims=60))
    forms = [(False, False), (False, True), (True, False)]
    return [RopeCase(spec, _KV_LENS, _QUERY_LENS, *form) for spec in specs for form in forms]


def block_copy_cases() -> list[Case]:
    specs = [*(BlockCopySpec(dtype, 2056) for dtype in FLOATS), BlockCopySpec(bfloat16, 37)]
    specs.append(BlockCopySpec(np.dtype(np.uint8), 4112))
    return [BlockCopyCase(spec, 3, *form) for spec in specs for form in ((1, False), (5, True), (7, False))]


def unpack_cases() -> list[Case]:
    lengths = [((1,), (1,)), (_KV_LENS, _QUERY_LENS), ((3000, 257, 0), (1, 257, 1))]
    found: list[Case] = [UnpackCase(None, *pair, size) for pair in lengths for size in (16, 5)]
    return [*found, UnpackCase(None, (40, 17, 0, 0), (9, 1, 0, 0), 16, spare_rows=150)]
