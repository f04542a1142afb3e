from cupyengine.plugin import (
    Array,
    AttentionSpec,
    Batch,
    Device,
    Limits,
    Rope,
    RopeSpec,
    RopeWeights,
    Variant,
    across_rows,
    hookimpl,
    vector_width,
)


class KernelRope(Rope):
    """Head norms, rotation and the cache write in one launch."""

    name = "kernel"

    @classmethod
    def unsupported(cls, device: Device, spec: RopeSpec) -> str | None:
        return f"it needs an even head size, not {spec.head_dim}" if spec.head_dim % 2 else None

    def __init__(self, device: Device, spec: RopeSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        vector = vector_width(spec.dtype, spec.head_dim // 2)
        self.threads_per_token = (spec.num_heads + 2 * spec.num_kv_heads) * spec.head_dim // (2 * vector)
        layout = AttentionSpec(spec.dtype, spec.num_heads, spec.num_kv_heads, spec.head_dim, spec.block_size)
        self.kernel = device.kernel("rope/rope.cu", "rope_and_cache", layout.defines | {"VECTOR": vector})

    def run(
        self, batch: Batch, qkv: Array, weights: RopeWeights, q: Array, k_blocks: Array, v_blocks: Array
    ) -> None:
        arrays = (
            qkv,
            weights.rotations,
            weights.head_norms,
            q,
            k_blocks,
            v_blocks,
            batch.positions,
            batch.slots,
        )
        self.kernel(*across_rows(len(qkv), self.threads_per_token), *arrays, self.spec.eps)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelRope]
