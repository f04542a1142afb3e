from cupyengine.plugin import Array, Conv1d, Conv1dSpec, Device, DType, Limits, Variant, ceil_div, hookimpl

THREADS = 256


class Naive(Conv1d):
    """A thread per output: boring and correct."""

    name = "naive"

    def __init__(self, device: Device, spec: Conv1dSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "THREADS": THREADS}
        self.kernel = device.kernel("conv1d/naive.cu", "conv1d_naive", defines)

    def run(self, x: Array, taps: Array, out: Array) -> None:
        signals, length, out_length = self.sizes(x, taps, out)
        tiles = ceil_div(out_length, THREADS)
        self.kernel(
            signals * tiles, THREADS, x, taps, out, length, out_length, len(taps), self.spec.left, tiles
        )


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Naive]
