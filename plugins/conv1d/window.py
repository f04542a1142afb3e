from cupyengine.plugin import Array, Conv1d, Conv1dSpec, Device, DType, Limits, Variant, ceil_div, hookimpl

THREADS = 128
OUTPUTS = 12  # per thread


class Window(Conv1d):
    """Several outputs per thread, from a window of inputs that slides through registers."""

    name = "window"
    priority = 20

    def __init__(self, device: Device, spec: Conv1dSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "THREADS": THREADS, "OUTPUTS": OUTPUTS}
        self.kernel = device.kernel("conv1d/window.cu", "conv1d_window", defines)

    def run(self, x: Array, taps: Array, out: Array) -> None:
        signals, length, out_length = self.sizes(x, taps, out)
        tiles = ceil_div(out_length, THREADS * OUTPUTS)
        self.kernel(
            signals * tiles, THREADS, x, taps, out, length, out_length, len(taps), self.spec.left, tiles
        )


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Window]
