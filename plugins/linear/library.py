from collections.abc import Callable

from cupyengine.plugin import (
    Array,
    Device,
    Linear,
    LinearSpec,
    Variant,
    across_rows,
    bfloat16,
    hookimpl,
    vector_width,
)


class Library(Linear):
    """cuBLAS, or the host's GEMM, with a launch for each part around it. It expands a packed weight first."""

    name = "library"
    priority = 10
    features = ("geglu_tanh", "gelu", "packed")
    capturable = False  # CuPy refuses cuBLAS inside a graph

    @classmethod
    def unsupported(cls, device: Device, spec: LinearSpec) -> str | None:
        card = device.capabilities
        if card.cupy and spec.dtype == bfloat16 and not card.bfloat16:
            return f"sm_{card.arch} has no bfloat16; use float16"
        return None

    def reserve(self, rows: int) -> None:
        spec = self.spec
        if spec.packing:
            gemm, expand = self.device.gemm, self.expander()
            gemm(self.scratch("product", 1, 1))  # a missing cuBLAS shows now, and not in the first step
            self.multiply: Callable[[Array, Array], None] = lambda x, out: gemm(expand())(x, out)
        else:
            self.multiply = self.device.gemm(self.weight)
        self.vector = vector_width(spec.dtype, spec.n, spec.out_size)
        self.add = self.device.kernel(
            "linear/add.cu", "add_rows", {"DTYPE": spec.dtype, "VECTOR": self.vector}
        )
        self.scratch("product", rows, spec.n)
        if self.norm:
            self.scratch("normed", rows, spec.k)
        if self.activation:
            self.scratch("activated", rows, spec.out_size)

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows, spec = len(x), self.spec
        if self.norm:
            normed = self.scratch("normed", rows, spec.k)
            self.norm.run(x, normed)
            x = normed
        direct = residual is None and self.activation is None
        result = out if direct else self.scratch("product", rows, spec.n)
        self.multiply(x, result)

        bias = self.bias
        if self.activation:
            if bias is not None:
                self.add_rows(result, bias, None, result)
            activated = out if residual is None else self.scratch("activated", rows, spec.out_size)
            self.activation.run(result, activated)
            result, bias = activated, None
        if bias is not None or residual is not None:
            self.add_rows(result, bias, residual, out)

    def scratch(self, name: str, rows: int, size: int) -> Array:
        return self.device.scratch(f"library {name}", (rows, size), self.spec.dtype)

    def add_rows(self, x: Array, bias: Array | None, residual: Array | None, out: Array) -> None:
        rows, size = x.shape
        self.add(*across_rows(rows, size // self.vector), x, bias, residual, out, size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Library]
