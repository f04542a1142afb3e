from pathlib import Path

from cupyengine.plugin import Array, Device, Limits, Norm, NormSpec, Variant, hookimpl

THREADS = 128


class GroupsNorm(Norm):
    """A thread block per row, which sums with cooperative groups."""

    name = "groups"

    def __init__(self, device: Device, spec: NormSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        source = Path(__file__).with_suffix(".cu")
        self.kernel = device.kernel(source, "normalise", {"DTYPE": spec.dtype, "THREADS": THREADS})

    def run(
        self, x: Array, weight: Array, bias: Array | None, out: Array, residual: Array | None = None
    ) -> None:
        spec = self.spec
        self.kernel(len(x), THREADS, x, weight, bias, out, residual, spec.size, spec.eps, spec.centered)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [GroupsNorm]
