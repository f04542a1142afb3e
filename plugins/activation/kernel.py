from cupyengine.plugin import (
    Activation,
    ActivationSpec,
    Array,
    Device,
    Limits,
    Variant,
    across_rows,
    hookimpl,
    vector_width,
)

FUNCTIONS = {"swiglu": "silu", "gelu_tanh": "gelu_tanh", "geglu_tanh": "gelu_tanh", "gelu": "gelu_erf"}


class KernelActivation(Activation):
    """Elementwise, 16 bytes to a thread."""

    name = "kernel"
    features = ("geglu_tanh", "gelu")

    def __init__(self, device: Device, spec: ActivationSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.vector = vector_width(spec.dtype, spec.size)
        shape: dict[str, int | str] = {
            "VECTOR": self.vector,
            "GATED": spec.gated,
            "FUNCTION": FUNCTIONS[spec.function],
        }
        self.kernel = device.kernel(
            "activation/activation.cu", "activate", {"DTYPE": spec.dtype, **shape}, dependent=True
        )

    def run(self, x: Array, out: Array) -> None:
        self.kernel(*across_rows(len(x), self.spec.size // self.vector), x, out, self.spec.size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelActivation]
