from cupyengine.plugin import (
    Array,
    Device,
    Embedding,
    EmbeddingSpec,
    Limits,
    Variant,
    across_rows,
    hookimpl,
    vector_width,
)


class KernelEmbedding(Embedding):
    """A row gather, 16 bytes to a thread."""

    name = "kernel"
    features = ("scale",)

    def __init__(self, device: Device, spec: EmbeddingSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.vector = vector_width(spec.dtype, spec.size)
        self.kernel = device.kernel(
            "embedding/embedding.cu",
            "gather_rows",
            {"DTYPE": spec.dtype, "VECTOR": self.vector},
            dependent=True,
        )

    def run(self, ids: Array, table: Array, out: Array, add: bool = False) -> None:
        size = self.spec.size
        self.kernel(*across_rows(len(out), size // self.vector), ids, table, out, size, self.spec.scale, add)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelEmbedding]
