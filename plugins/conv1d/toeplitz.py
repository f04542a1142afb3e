from cupyengine.plugin import (
    Array,
    Conv1d,
    Conv1dSpec,
    Device,
    DType,
    Limits,
    Variant,
    bfloat16,
    ceil_div,
    float16,
    hookimpl,
)

THREADS = 128
OUTPUTS = 32  # per thread


class Toeplitz(Conv1d):
    """Long filters on tensor cores, as a product with a Toeplitz matrix."""

    name = "toeplitz"
    priority = 30
    dtypes = (bfloat16, float16)
    tensor_cores = True

    def __init__(self, device: Device, spec: Conv1dSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "THREADS": THREADS, "OUTPUTS": OUTPUTS}
        self.kernel = device.kernel("conv1d/toeplitz.cu", "conv1d_toeplitz", defines)

    def run(self, x: Array, taps: Array, out: Array) -> None:
        signals, length, out_length = self.sizes(x, taps, out)
        tiles = ceil_div(out_length, THREADS * OUTPUTS)
        self.kernel(
            signals * tiles, THREADS, x, taps, out, length, out_length, len(taps), self.spec.left, tiles
        )


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Toeplitz]
