from pathlib import Path

from cupyengine.plugin import Array, Linear, Variant, across_rows, ceil_div, float16, hookimpl


class Wmma(Linear):
    """A product by wmma, with a launch for each part around it."""

    name = "wmma"
    dtypes = (float16,)
    tensor_cores = True
    features = ("geglu_tanh", "gelu")  # the activation is a launch of its own

    def reserve(self, rows: int) -> None:
        self.multiply = self.device.kernel(Path(__file__).with_suffix(".cu"), "multiply")
        self.add = self.device.kernel("linear/add.cu", "add_rows", {"DTYPE": float16, "VECTOR": 1})
        self.buffers(rows)

    def buffers(self, rows: int) -> list[Array]:
        sizes = {"normed": self.spec.k, "product": self.spec.n, "activated": self.spec.out_size}
        return [self.device.scratch(f"wmma {name}", (rows, size), float16) for name, size in sizes.items()]

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows, n, k = len(x), self.spec.n, self.spec.k
        (normed, result, activated), bias = self.buffers(rows), self.bias
        if self.norm:
            self.norm.run(x, normed)
            x = normed
        self.multiply((ceil_div(n, 32), ceil_div(rows, 16)), 64, x, self.weight, result, rows, n, k)
        if self.activation:
            self.add(*across_rows(rows, n), result, bias, None, result, n)
            self.activation.run(result, activated)
            result, bias = activated, None
        self.add(*across_rows(*out.shape), result, bias, residual, out, self.spec.out_size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Wmma]
