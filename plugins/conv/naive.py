from cupyengine.plugin import Array, Batch, Conv, ConvSpec, Device, Limits, Variant, across_rows, hookimpl


class Naive(Conv):
    """A thread per token and channel, then a launch that saves the state."""

    name = "naive"
    features = ("mixed_graphs",)

    def __init__(self, device: Device, spec: ConvSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.convolve = device.kernel("conv/naive.cu", "convolve", spec.defines)
        self.save = device.kernel("conv/naive.cu", "save_rings", spec.defines)

    def run(self, batch: Batch, x: Array, taps: Array, bias: Array | None, rings: Array, out: Array) -> None:
        launch, tables = across_rows(len(x), self.spec.channels), batch.block_tables
        tokens, lengths = (batch.token_seqs, batch.positions), (batch.query_starts, batch.kv_lens)
        self.convolve(*launch, x, taps, bias, rings, out, *tokens, *lengths, tables, tables.shape[1])
        self.save(*launch, x, rings, *tokens, batch.slots, batch.kv_lens)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Naive]
