"""A narrow variant of conv1d: float32, valid padding, and a short filter that is unrolled."""

from pathlib import Path

from cupyengine.plugin import Conv1d, ceil_div, float32, hookimpl

THREADS = 256
MAX_TAPS = 16


class Unrolled(Conv1d):
    """The filter's length is a compile-time constant."""

    name = "unrolled"
    dtypes = (float32,)

    @classmethod
    def unsupported(cls, device, spec):
        if spec.padding != "valid" or spec.taps > MAX_TAPS:
            return f"it takes valid padding and up to {MAX_TAPS} taps"
        return None

    def __init__(self, device, spec, limits):
        super().__init__(device, spec, limits)
        self.kernel = device.kernel(Path(__file__).with_name("unrolled.cu"), f"unrolled<{spec.taps}>")

    def run(self, x, taps, out):
        signals, length, out_length = self.sizes(x, taps, out)
        self.kernel(ceil_div(signals * out_length, THREADS), THREADS, x, taps, out, signals, length)


@hookimpl
def cupyengine_variants():
    return [Unrolled]
