from cupyengine.plugin import Array, Conv1d, Conv1dSpec, Device, DType, Limits, Variant, ceil_div, hookimpl

THREADS = 128
MAX_TAPS = 16  # beyond this, arithmetic binds before memory does


class Stream(Conv1d):
    """Short filters in aligned 16-byte accesses, with no shared memory."""

    name = "stream"
    priority = 40

    @classmethod
    def unsupported(cls, device: Device, spec: Conv1dSpec) -> str | None:
        return f"it takes up to {MAX_TAPS} taps, not {spec.taps}" if spec.taps > MAX_TAPS else None

    def __init__(self, device: Device, spec: Conv1dSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.vector = 16 // spec.dtype.itemsize
        self.rounds = 4 if spec.taps <= self.vector + 2 else 3  # a longer window takes more registers
        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "TAPS": spec.taps}
        self.kernel = device.kernel(
            "conv1d/stream.cu", "conv1d_stream", defines | {"THREADS": THREADS, "ROUNDS": self.rounds}
        )

    def run(self, x: Array, taps: Array, out: Array) -> None:
        signals, length, out_length = self.sizes(x, taps, out)
        # A warp has a tile. A signal's first tile starts at the 16-byte boundary before its output.
        tiles = ceil_div(out_length + self.vector - 1, 32 * self.vector * self.rounds)
        grid = ceil_div(signals * tiles, THREADS // 32)
        self.kernel(grid, THREADS, x, taps, out, length, out_length, self.spec.left, tiles, signals * tiles)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Stream]
