"""Cases for attention."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cupyengine.device import FLOATS, Device, HostArray, bfloat16, float16, float32, int32
from cupyengine.ops.attention import AttentionSpec, attend
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Case, Cost, Helper, normal, unwritten
from cupyengine.ops.cases.history import History
from cupyengine.ops.cases.paging import Paging, keys_and_values, start, stored, with_spare_rows
from cupyengine.ops.kv_format import token_bytes

_NEEDLE_SCORE = 7.0  # e^7 is as heavy as a few hundred of the random keys
_LAYER = 5  # variants may treat a model's first layers apart


@dataclass(frozen=True)
class AttentionCase(Case):
    spec: AttentionSpec
    kv_lens: tuple[int, ...]
    query_lens: tuple[int, ...] = ()
    """Left out for decode: one query each."""
    spare_rows: int = 0
    replayed_lens: tuple[int, ...] = ()
    """In a padded step, the query lengths for which its graph is then replayed."""

    @property
    def paging(self) -> Paging:
        query_lens = self.query_lens or (1,) * len(self.kv_lens)
        return Paging(query_lens, self.kv_lens, self.spec.block_size, self.spare_rows)

    @property
    def same_launches(self) -> bool:
        return not self.query_lens or bool(self.spare_rows)

    def unsupported(self, variant: Any) -> str | None:
        return (
            "it is decode only" if variant.decode_only and self.query_lens else super().unsupported(variant)
        )

    def redrawn(self) -> Case:
        if not self.replayed_lens:
            return self
        spare_rows = self.paging.num_tokens - sum(self.replayed_lens)
        return replace(self, query_lens=self.replayed_lens, spare_rows=spare_rows)

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, paging = self.spec, self.paging
        arrays = paging.arrays(rng)
        q = normal(rng, (paging.num_tokens, spec.num_heads, spec.head_dim), spec.dtype, 1.5)
        shape = (paging.num_blocks, spec.num_kv_heads, spec.block_size, spec.head_dim)
        k_blocks, v_blocks = unwritten(shape, spec.dtype), unwritten(shape, spec.dtype)
        queries = np.diff(arrays["query_starts"])
        for seq, length in enumerate(arrays["kv_lens"].tolist()):
            k, v = (normal(rng, (length, spec.num_kv_heads, spec.head_dim), spec.dtype) for _ in range(2))
            # The keys at the edges of what the last query sees score high, so that losing one shows.
            last = q[arrays["query_starts"][seq + 1] - 1, :: spec.group].astype(float32)
            needle = last * _NEEDLE_SCORE / (spec.scale * (last * last).sum(-1, keepdims=True))
            first = length - (spec.window or length)
            edges = (first - 1, first, length - 1, *((spec.sinks - 1, spec.sinks) if spec.sinks else ()))
            k[[key for key in edges if 0 <= key < length]] = needle
            indices, rows = np.divmod(np.arange(length), spec.block_size)
            table, kept = arrays["block_tables"][seq], self._kept(length, queries[seq])
            table[indices[~kept]] = -1
            blocks, rows = table[indices[kept]], rows[kept]
            k_blocks[blocks, :, rows], v_blocks[blocks, :, rows] = k[kept], v[kept]
        q[arrays["query_starts"][-1] :] = np.nan
        if spec.block_scores:
            arrays["seats"] = rng.permutation(len(queries)).astype(int32)
            arrays["block_scores"] = np.asarray(rng.uniform(0, 0.5, arrays["block_tables"].shape), float32)
        return (
            arrays | stored(spec.kv_format, k_blocks, v_blocks) | {"q": q, "out": unwritten(q.shape, q.dtype)}
        )

    def expected(self, arrays: Arrays) -> Arrays:
        k, v = keys_and_values(self.spec.kv_format, arrays)
        where = (arrays["query_starts"], arrays["kv_lens"], arrays["block_tables"])
        masses = np.zeros(arrays["block_tables"].shape)
        expected = {"out": attend(self.spec, arrays["q"], k, v, *where, masses)}
        if self.spec.block_scores:
            expected["block_scores"] = arrays["block_scores"] + masses[arrays["seats"].argsort()]
        return expected

    def accepted(self, arrays: Arrays, got: Arrays) -> Arrays:
        expected = self.expected(arrays)
        return expected | {"out": with_spare_rows(expected["out"], got["out"], arrays)}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        attention = build(device, self.spec, self.paging.limits)
        batch = self.paging.batch(device, buffers)
        batch.layer = replace(batch.layer, index=_LAYER)
        history = None
        if attention.block_planes:
            attention = build(device, self.spec, History.limits(self.paging))
            history = History(attention, self.paging, batch)
        if self.spec.block_scores:
            batch.seats, batch.block_scores = buffers["seats"], buffers["block_scores"]

        def plan(arrays: Arrays) -> None:
            if history:
                history.replay(arrays)
            start(batch, arrays)
            attention.plan(batch)
            batch.upload.send()

        q, k_blocks, v_blocks, out = (buffers[name] for name in ("q", "k_blocks", "v_blocks", "out"))

        def run() -> None:
            if history:
                attention.update_planes(batch, k_blocks, v_blocks)
            attention.run(batch, q, k_blocks, v_blocks, out)

        return Call(run, plan)

    def cost(self) -> Cost:
        spec, keys, pairs = self.spec, 0, 0
        for queries, length in zip(self.paging.query_lens, self.kv_lens, strict=True):
            # Each query sees the kept keys up to its own, less those between the sinks and its window.
            before = np.concatenate([[0], self._kept(length, queries).cumsum()])
            ends = np.arange(max(length - queries, 0), length) + 1
            firsts = np.maximum(ends - (spec.window or length), 0)
            skipped = before[firsts] - before[np.minimum(firsts, spec.sinks)]
            keys += int(before[length] - skipped[:1].sum())
            pairs += int((before[ends] - skipped).sum())
        cached = keys * token_bytes(spec.kv_format, spec.dtype, spec.num_kv_heads, spec.head_dim)
        q_and_out = 2 * self.paging.num_tokens * spec.num_heads * spec.head_dim * spec.dtype.itemsize
        return Cost(cached + q_and_out, 4 * pairs * spec.num_heads * spec.head_dim)

    def _kept(self, length: int, queries: int) -> HostArray:
        """By key, whether its block is there. Those missing are every third, and a run of whole chunks."""
        size = self.spec.block_size
        index = np.arange(length) // size
        missing = ((index + length) % 3 == 0) | ((index >= 128 // size) & (index < 400 // size))
        kept: HostArray = ~(missing & (index < (length - queries) // size) & self.spec.missing_blocks)
        return kept


def cases() -> list[Case]:
    """
    Smallest first within each spec. Specs are few, because each is a compilation. The one that nearly every
    variant takes has 15 heads, 5 KV heads and groups of 3: all odd, and no two alike.
    """
    found: list[Case] = []
    for dtype in FLOATS:
        spec = AttentionSpec(dtype, 15, 5, 64)
        decode = [(1,), (2,), (15, 16, 17), (31, 32, 33), (63, 64, 65), (127, 128, 129), (255, 256, 257)]
        found += [AttentionCase(spec, lengths) for lengths in (*decode, (0, 1, 4096))]
        prompts = [(2,), (15, 16, 17), (21, 22, 43), (63, 64, 65)]  # 64 rows are 21 and a third tokens
        found += [AttentionCase(spec, lengths, lengths) for lengths in prompts]
        found.append(AttentionCase(spec, (300, 17, 70, 130, 1), (1, 1, 7, 40, 1)))
    for dtype, lengths in ((bfloat16, (127, 129)), (float32, (128,))):
        found.append(AttentionCase(AttentionSpec(dtype, 15, 5, 64), lengths, lengths))
    wide_heads = AttentionSpec(float16, 7, 1, 128, block_size=32)
    windowed = replace(wide_heads, dtype=bfloat16, num_heads=24, num_kv_heads=2, block_size=48, window=40)
    for spec in (wide_heads, windowed, AttentionSpec(float32, 7, 7, 22, block_size=5, window=7)):
        found.append(AttentionCase(spec, (0, 1, 39, 40, 41, 56, 57, 700)))
        found.append(AttentionCase(spec, (3, 200, 90, 65), (3, 1, 10, 33)))
    found.append(AttentionCase(wide_heads, (230,), (230,)))
    found.append(AttentionCase(windowed, (170, 49), (61, 9)))
    found.append(AttentionCase(AttentionSpec(bfloat16, 2, 2, 64, window=300), (1000, 301, 299)))
    found.append(AttentionCase(AttentionSpec(bfloat16, 2, 2, 64, window=300), (1000, 400), (130, 129)))
    return found
