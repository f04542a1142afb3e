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
    ceil_div,
    float32,
    hookimpl,
    vector_width,
)

WARPS = 4


class KernelRope(Rope):
    """Head norms, rotation and the cache write in one launch."""

    name = "kernel"
    features = ("partial_rotary", "kv_format", "mixed_graphs")

    @classmethod
    def unsupported(cls, device: Device, spec: RopeSpec) -> str | None:
        return f"it needs an even head size, not {spec.head_dim}" if spec.head_dim % 2 else None

    def __init__(self, device: Device, spec: RopeSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        layout = AttentionSpec(spec.dtype, spec.num_heads, spec.num_kv_heads, spec.head_dim, spec.block_size)
        defines = layout.defines | {"ROTARY_DIM": spec.rotary_dim}
        heads, halves = spec.num_heads + 2 * spec.num_kv_heads, (spec.head_dim // 2, spec.rotary_dim // 2)
        if (
            form := spec.kv_format
        ):  # it brings the kernel, in which a head passes through shared memory as floats
            sizes = {"VECTOR": vector_width(float32, *halves), "WARPS": WARPS}
            options = {**form.defines, **defines, **sizes}
            self.kernel = device.kernel(form.source, "rope_and_encode", options, dependent=form.dependent)
            self.tiles, self.threads = ceil_div(heads, WARPS), 32 * WARPS
            self.plane_names = tuple(form.planes(spec.head_dim))
        else:
            vector = vector_width(spec.dtype, *halves)
            self.kernel = device.kernel(
                "rope/rope.cu", "rope_and_cache", defines | {"VECTOR": vector}, dependent=True
            )
            (_, self.tiles), self.threads = across_rows(1, heads * spec.head_dim // (2 * vector))

    def run(
        self, batch: Batch, qkv: Array, weights: RopeWeights, q: Array, k_blocks: Array, v_blocks: Array
    ) -> None:
        planes = [k_blocks, v_blocks]
        if self.spec.kv_format:
            planes = [batch.layer.planes[name] for name in self.plane_names]
        arrays = (qkv, weights.rotations, weights.head_norms, q, batch.positions, batch.slots)
        self.kernel((len(qkv), self.tiles), self.threads, *arrays, self.spec.eps, *planes)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelRope]
