from cupyengine.plugin import Array, Device, Limits, Norm, NormSpec, Variant, ceil_div, hookimpl, vector_width


class KernelNorm(Norm):
    """A thread block per row, with the residual added in the same pass."""

    name = "kernel"
    features = ("accumulate",)

    def __init__(self, device: Device, spec: NormSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        vector = vector_width(spec.dtype, spec.size)
        self.threads = min(32 * ceil_div(spec.size, 32 * 4 * vector), 1024)  # four loads in flight each
        sizes = {"SIZE": spec.size, "VECTOR": vector, "THREADS": self.threads}
        form = {"CENTERED": spec.centered, "ACCUMULATE": spec.accumulate}
        self.kernel = device.kernel(
            "norm/norm.cu", "normalise_rows", {"DTYPE": spec.dtype, **sizes, **form}, dependent=True
        )

    def run(
        self, x: Array, weight: Array, bias: Array | None, out: Array, residual: Array | None = None
    ) -> None:
        self.kernel(len(x), self.threads, x, weight, bias, out, residual, self.spec.eps)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelNorm]
