from cupyengine.plugin import (
    Array,
    Batch,
    Conv,
    ConvSpec,
    Device,
    Limits,
    Variant,
    ceil_div,
    hookimpl,
    vector_width,
)

TOKENS = 8  # per thread
MAX_WIDTH = 5  # a wider window does not fit in registers


class Fused(Conv):
    """Gates, convolution, SiLU and the state in one launch of 16-byte accesses."""

    name = "fused"
    priority = 10
    features = ("mixed_graphs",)

    @classmethod
    def unsupported(cls, device: Device, spec: ConvSpec) -> str | None:
        return f"it takes widths 2 to {MAX_WIDTH}, not {spec.width}" if spec.width > MAX_WIDTH else None

    def __init__(self, device: Device, spec: ConvSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        vector = vector_width(spec.dtype, spec.channels)
        warps = ceil_div(spec.channels, 32 * vector)
        self.channel_tiles = ceil_div(warps, 4)
        self.threads = 32 * ceil_div(warps, self.channel_tiles)
        defines = spec.defines | {"VECTOR": vector, "TOKENS": TOKENS}
        self.kernel = device.kernel("conv/fused.cu", "convolve_fused", defines, dependent=True)

    def run(self, batch: Batch, x: Array, taps: Array, bias: Array | None, rings: Array, out: Array) -> None:
        tiles, tables = 0 if batch.decode_only else ceil_div(len(x), TOKENS), batch.block_tables
        where = (batch.token_seqs, batch.slots, batch.query_starts, batch.kv_lens, tables, tables.shape[1])
        grid = (batch.num_seqs + tiles, self.channel_tiles)
        self.kernel(grid, self.threads, x, taps, bias, rings, out, *where, batch.num_seqs, len(x))


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Fused]
