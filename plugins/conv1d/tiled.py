from cupyengine.plugin import Array, Conv1d, Conv1dSpec, Device, DType, Limits, Variant, ceil_div, hookimpl

THREADS = 256


class Tiled(Conv1d):
    """A thread per output, with the inputs and the filter in shared memory."""

    name = "tiled"
    priority = 10

    def __init__(self, device: Device, spec: Conv1dSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "THREADS": THREADS}
        self.kernel = device.kernel("conv1d/tiled.cu", "conv1d_tiled", defines)

    def run(self, x: Array, taps: Array, out: Array) -> None:
        signals, length, out_length = self.sizes(x, taps, out)
        tiles = ceil_div(out_length, THREADS)
        self.kernel(
            signals * tiles, THREADS, x, taps, out, length, out_length, len(taps), self.spec.left, tiles
        )


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Tiled]
