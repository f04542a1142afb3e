from cupyengine.plugin import Array, Batch, Device, Limits, SeatStore, Unpack, Variant, hookimpl

THREADS = 128


class KernelUnpack(Unpack):
    """A thread block per sequence."""

    name = "kernel"
    features = ("mixed_graphs",)

    def __init__(self, device: Device, spec: None, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.kernel = device.kernel("unpack/unpack.cu", "unpack_step", dependent=True)

    def run(self, batch: Batch, updates: Array, store: SeatStore) -> None:
        uploaded = (updates, batch.upload.tail.device, batch.query_starts, batch.kv_lens)
        filled = (batch.block_tables, batch.token_ids, batch.positions, batch.slots, batch.token_seqs)
        sizes = (store.tables.shape[1], store.tokens.shape[1], self.limits.block_size, batch.num_tokens)
        self.kernel(batch.num_seqs, THREADS, *uploaded, store.tables, store.tokens, *filled, *sizes)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelUnpack]
