from typing import Any

from cupyengine.plugin import Array, Device, Linear, LinearSpec, Variant, hookimpl


class Native(Linear):
    """The CPU device's own product: vectorised host code on all cores, with every part in one launch."""

    name = "native"
    priority = 20
    features = ("geglu_tanh", "gelu", "packed:int4", "packed:int8", "packed:fp8")

    @classmethod
    def unsupported(cls, device: Device, spec: LinearSpec) -> str | None:
        return None if device.capabilities.native_product else "it is host code, for the CPU device"

    def reserve(self, rows: int) -> None:
        spec = self.spec
        parts: dict[str, Any] = {"bias": self.bias}
        if packing := spec.packing:
            parts |= {"packing": packing.format, "k": spec.k, "group": packing.group}
            parts |= {"scales": self.scales, "zeros": self.zeros}
        if norm := self.norm:
            parts |= {"norm_weight": norm.weight, "norm_bias": norm.bias}
            parts |= {"eps": norm.spec.eps, "centered": norm.spec.centered}
        if spec.activation:
            parts["activation"] = spec.activation.function
        self.product = self.device.native_product(self.weight, **parts)

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        self.product(x, out, residual)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Native]
