from typing import Any

from cupyengine.plugin import Array, Device, Linear, LinearSpec, Variant, across_rows, hookimpl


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
        # Only the bundled norm and activation are folded in. Any other was asked for, and so must run.
        self.own_norm = self.norm if self.norm and self.norm.operation.name != "kernel" else None
        self.own_activation = (
            self.activation if self.activation and self.activation.name != "kernel" else None
        )

        parts: dict[str, Any] = {"bias": self.bias}
        if packing := spec.packing:
            parts |= {"packing": packing.format, "k": spec.k, "group": packing.group}
            parts |= {"scales": self.scales, "zeros": self.zeros}
        if self.own_norm:
            self.scratch("normed", rows, spec.k)
        elif norm := self.norm:
            parts |= {"norm_weight": norm.weight, "norm_bias": norm.bias}
            parts |= {"eps": norm.spec.eps, "centered": norm.spec.centered}
        if self.own_activation:
            self.scratch("product", rows, spec.n)
            self.scratch("activated", rows, spec.out_size)
            self.add = self.device.kernel("linear/add.cu", "add_rows", {"DTYPE": spec.dtype, "VECTOR": 1})
        elif spec.activation:
            parts["activation"] = spec.activation.function
        self.product = self.device.native_product(self.weight, **parts)

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows, spec = len(x), self.spec
        if self.own_norm:
            normed = self.scratch("normed", rows, spec.k)
            self.own_norm.run(x, normed)
            x = normed
        if not self.own_activation:
            self.product(x, out, residual)
            return
        product = self.scratch("product", rows, spec.n)
        activated = out if residual is None else self.scratch("activated", rows, spec.out_size)
        self.product(x, product, None)
        self.own_activation.run(product, activated)
        if residual is not None:
            self.add(*across_rows(rows, spec.out_size), activated, None, residual, out, spec.out_size)

    def scratch(self, name: str, rows: int, size: int) -> Array:
        return self.device.scratch(f"native {name}", (rows, size), self.spec.dtype)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Native]
