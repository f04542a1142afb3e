from cupyengine.plugin import (
    Array,
    Device,
    Limits,
    Permute,
    PermuteSpec,
    Variant,
    across_rows,
    hookimpl,
    vector_width,
)


class KernelPermute(Permute):
    """A column gather, whose stores are 16 bytes to a thread."""

    name = "kernel"

    def __init__(self, device: Device, spec: PermuteSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.vector = vector_width(spec.dtype, spec.size)
        self.kernel = device.kernel(
            "permute/permute.cu", "gather_columns", {"DTYPE": spec.dtype, "VECTOR": self.vector}
        )

    def run(self, x: Array, order: Array, out: Array) -> None:
        size = self.spec.size
        self.kernel(*across_rows(len(x), size // self.vector), x, order, out, size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelPermute]
