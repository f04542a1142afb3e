import math
from dataclasses import dataclass

import numpy as np

from cupyengine.plugin import (
    Array,
    Device,
    DType,
    Kernel,
    Linear,
    LinearSpec,
    Variant,
    bfloat16,
    ceil_div,
    float16,
    hookimpl,
)

STREAM_THREADS = 256
ACTIVATIONS = {None: 0, "swiglu": 1, "gelu_tanh": 2, "geglu_tanh": 3, "gelu": 4}
LINE_BYTES = 128  # of each row, in one stage of the tiled kernel


@dataclass(frozen=True)
class Launch:
    """A kernel, for batches of `least` rows and more."""

    least: int
    kernel: Kernel
    tile: int = 0
    threads: int = STREAM_THREADS
    shared: int = 0


class Skinny(Linear):
    """Tensor-core kernels for few rows, with RMSNorm, bias, activation and residual in one launch."""

    name = "skinny"
    dtypes = (bfloat16, float16)
    tensor_cores = True
    features = ("geglu_tanh", "gelu")

    @classmethod
    def unsupported(cls, device: Device, spec: LinearSpec) -> str | None:
        if spec.k % 8:
            return f"it needs an input size that is a multiple of 8, not {spec.k}"
        return None

    def reserve(self, rows: int) -> None:
        spec = self.spec
        self.norm_weight, eps, gain = None, 0.0, 1.0
        if self.norm and (self.norm.spec.centered or self.norm.bias is not None):
            self.normed(rows)  # a LayerNorm has its own launch
        elif self.norm:
            # Inputs meet the norm's weights before they are scaled down, which could overflow float16.
            # So the weights are brought below 1 by a power of two, and the result gets it back.
            weights = self.device.to_host(self.norm.weight).astype(np.float32)
            eps, gain = self.norm.spec.eps, 2.0 ** math.frexp(np.abs(weights).max())[1]
            self.norm_weight = self.device.to_device((weights / gain).astype(spec.dtype))
        activation = ACTIVATIONS[spec.activation.function if spec.activation else None]
        self.constants = (spec.k, spec.out_size, activation, 1 / spec.k, eps, gain)

        defines: dict[str, int | DType] = {"DTYPE": spec.dtype, "NORM": self.norm_weight is not None}
        self.launches = [
            Launch(
                least,
                self.device.kernel("linear/skinny_stream.cu", "skinny_stream", defines | {"ROWS": most}),
            )
            for least, most in ((0, 8), (9, 16))
            if least <= rows
        ]
        for tile in (32, 64, 128):
            self.add_tiled(tile, rows, defines)
        self.launches.reverse()

    def add_tiled(self, tile: int, rows: int, defines: dict[str, int | DType]) -> None:
        """A larger tile rereads less, and serves once it is half full and keeps a third of the card busy."""
        card, least = self.device.capabilities, tile // 2 + 1
        if tile > 32:
            row_tiles = ceil_div(card.multiprocessors, 3 * ceil_div(self.spec.n, tile))
            least = max(least, (row_tiles - 1) * tile + 1)
        # Room for two thread blocks on a multiprocessor, where that leaves each a deep enough ring.
        stage_bytes = (2 * tile + 1) * LINE_BYTES
        stages = max((card.shared_per_multiprocessor // 2 - card.shared_reserved) // stage_bytes, 4)
        stages = min(stages, 12, card.shared_per_block // stage_bytes)
        if least <= rows and stages >= 3:
            threads = min(4 * tile, 256)
            shape = {"TILE": tile, "THREADS": threads, "STAGES": stages}
            kernel = self.device.kernel("linear/skinny_tiled.cu", "skinny_tiled", defines | shape)
            self.launches.append(Launch(least, kernel, tile, threads, stages * stage_bytes))

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows, n = len(x), self.spec.n
        if self.norm and self.norm_weight is None:
            normed = self.normed(rows)
            self.norm.run(x, normed)
            x = normed
        launch = next(launch for launch in self.launches if launch.least <= rows)
        grid = (ceil_div(rows, launch.tile), ceil_div(n, launch.tile)) if launch.tile else ceil_div(n, 16)
        arrays = (x, self.weight, self.norm_weight, self.bias, residual, out)
        launch.kernel(grid, launch.threads, *arrays, rows, *self.constants, shared=launch.shared)

    def normed(self, rows: int) -> Array:
        return self.device.scratch("skinny normed", (rows, self.spec.k), self.spec.dtype)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Skinny]
