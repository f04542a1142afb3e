from pathlib import Path

from cupyengine.plugin import Activation, ActivationSpec, Array, Device, Limits, Variant, hookimpl

THREADS = 32


class PipelinedSwiglu(Activation):
    """A thread block per row, which streams it through shared memory with cuda_pipeline.h."""

    name = "pipeline"

    @classmethod
    def unsupported(cls, device: Device, spec: ActivationSpec) -> str | None:
        if spec.function != "swiglu":
            return "it has only swiglu"
        return "it needs rows of whole 4-byte words" if spec.size * spec.dtype.itemsize % 4 else None

    def __init__(self, device: Device, spec: ActivationSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        source = Path(__file__).with_suffix(".cu")
        self.kernel = device.kernel(source, "swiglu", {"DTYPE": spec.dtype, "THREADS": THREADS})

    def run(self, x: Array, out: Array) -> None:
        self.kernel(len(x), THREADS, x, out, self.spec.size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [PipelinedSwiglu]
