"""Sends each sequence of a step to the decode variant or to the prefill variant."""

from cupyengine.device import Array
from cupyengine.errors import InputError
from cupyengine.ops.attention import Attention, AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.kv_format import block_planes
from cupyengine.ops.planes import Plane
from cupyengine.ops.small.rope import RopeSpec


class AttentionPair:
    """
    Owns the attention variants of one spec. `decode` serves every sequence that has one query, whatever
    else is in the step, and `prefill` serves the others. They are usually one variant, which takes all.
    """

    def __init__(self, spec: AttentionSpec, decode: Attention, prefill: Attention) -> None:
        self.spec, self.decode, self.prefill = spec, decode, prefill
        variants = (decode, prefill) if self.splits_steps else (decode,)
        self._keepers = [variant for variant in variants if variant.block_planes]
        self.only_decodes = False
        """Whether the planned step has no sequence of more rows than `spec.decode_queries`."""

    def planes(self) -> dict[str, Plane]:
        """What a layer keeps in each block: its keys and values, and the variants' own memory."""
        spec = self.spec
        planes = block_planes(spec.kv_format, spec.dtype, spec.num_kv_heads, spec.head_dim, spec.block_size)
        for variant in self._keepers:
            if taken := sorted(planes.keys() & variant.block_planes.keys()):
                raise InputError(
                    f"attention {variant.name!r} asks for a plane {taken[0]!r}, but the cache's format or "
                    "the other attention variant has one of that name"
                )
            planes |= variant.block_planes
        return planes

    @property
    def splits_steps(self) -> bool:
        """If so, a batch must have its sequences of one query last."""
        return self.decode is not self.prefill

    def fuse_rope(self, rope: RopeSpec) -> bool:
        """Whether `decode` can also do this work. Per-block memory is updated between the two."""
        return not self._keepers and self.decode.fuse_rope(rope)

    def plan(self, batch: Batch) -> None:
        self.only_decodes = batch.decode_only or batch.host_query_lens.max() <= self.spec.decode_queries
        if batch.decode_only or not self.splits_steps:
            self.decode.plan(batch)
            return
        for variant, (part, _) in zip((self.prefill, self.decode), batch.split(), strict=False):
            variant.plan(part)

    def run(self, batch: Batch, q: Array, k_blocks: Array, v_blocks: Array, out: Array) -> None:
        for variant in self._keepers:
            variant.update_planes(batch, k_blocks, v_blocks)
        if batch.decode_only or not self.splits_steps:
            self.decode.run(batch, q, k_blocks, v_blocks, out)
            return
        for variant, (part, rows) in zip((self.prefill, self.decode), batch.split(), strict=False):
            part.layer = batch.layer
            variant.run(part, q[rows], k_blocks, v_blocks, out[rows])
