import math
from collections.abc import Iterator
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
    float32,
    hookimpl,
    int32,
)

ACTIVATIONS = {None: 0, "swiglu": 1, "gelu_tanh": 2, "geglu_tanh": 3, "gelu": 4}
SLICES = 8  # of K, as in skinny.cuh
STREAM_ROWS = 16  # the most that skinny_stream takes
TILES = ((64, 32), (64, 64), (128, 128))  # skinny_tiled's: weight rows by rows of the batch
LONG_K = 1024  # a shorter product is over before more thread blocks could help
WORKSPACE = 256 * 1024  # bytes for the sums of a split K, per multiprocessor
# Two estimates, which only choose among plans. Neither has been measured.
HEADROOM = 2.5  # what a multiprocessor can read, over its share of the memory's bandwidth
MERGE_DELAY = 48 * 1024  # the fences and the atomic of a split K, in bytes that it could read meanwhile


@dataclass(frozen=True)
class Plan:
    """A kernel with its specialisation, and how its thread blocks divide a product."""

    kernel: str
    defines: dict[str, int]
    weight_tiles: int
    threads: int
    outputs: int = 0
    """Of a thread block of `skinny_stream`. The rest is for `skinny_tiled`."""
    height: int = 0
    splits: int = 1
    shared: int = 0

    def grid(self, rows: int) -> tuple[int, ...]:
        if self.height:
            return ceil_div(rows, self.height), self.weight_tiles, self.splits
        return (self.weight_tiles,)


class Planner:
    """Owns the choice of a plan for one weight on one card. Every plan gives the same bits."""

    def __init__(self, device: Device, spec: LinearSpec) -> None:
        self.card, self.spec, self.weight_bytes = device.capabilities, spec, spec.weight_bytes
        self.enough = ceil_div(10 * self.card.multiprocessors, 11)  # thread blocks: 120 on an H100
        self.workspace = WORKSPACE * self.card.multiprocessors

    def plan(self, rows: int) -> Plan:
        if rows <= STREAM_ROWS:
            return self.stream(rows)
        ranked = [entry for tile in TILES for entry in self.tiled(rows, *tile)]
        return min(ranked, key=lambda entry: entry[0])[1]

    def stream(self, rows: int) -> Plan:
        """A thread block has 16 weight rows, or half as many where that is needed to fill the card."""
        spec, width = self.spec, 16
        if spec.k >= LONG_K and ceil_div(spec.n, 16) < self.enough:
            width = 8
        elif spec.k >= LONG_K and spec.packing and spec.n // 32 >= 3 * self.enough:
            width = 32  # widening leaves few instructions to spare, and two mma tiles load one input
        outputs = width * spec.out_size // spec.n
        defines = {"ROWS": rows, "TILES": ceil_div(width, 16)}
        return Plan("skinny_stream", defines, ceil_div(spec.out_size, outputs), 32 * SLICES, outputs)

    def tiled(self, rows: int, width: int, height: int) -> Iterator[tuple[tuple[int, float], Plan]]:
        """
        The plans with this tile. Each comes with its rank: how many thread blocks it is short of filling the
        card, and then how many bytes the busiest multiprocessor moves.
        """
        spec, multiprocessors = self.spec, self.card.multiprocessors
        stages, shared = self.pipeline(width, height)
        if shared > self.card.shared_per_block or height >= 2 * rows:
            return
        defines = {"WIDTH": width, "HEIGHT": height, "THREADS": 2 * width, "STAGES": stages, "SHARED": shared}
        weight_tiles = ceil_div(spec.n, width)
        tiles = weight_tiles * ceil_div(rows, height)
        read = self.weight_bytes / spec.n * width + 2 * spec.k * height
        partial = 4 * height * (width + 1)  # sizeof(Partial)
        may_split = spec.k >= LONG_K and tiles * SLICES * partial <= self.workspace
        for splits in (1, 2, 4, 8) if may_split else (1,):
            written = SLICES * partial if splits > 1 else 0
            moved = ceil_div(tiles * splits, multiprocessors) * (read + written) / splits
            moved = max(moved, HEADROOM * self.weight_bytes / multiprocessors)
            if splits > 1:  # the last thread block reads the first one's total, and every later slice
                moved += MERGE_DELAY + (1 + SLICES - SLICES // splits) * partial
            plan = Plan("skinny_tiled", defines, weight_tiles, 2 * width, 0, height, splits, shared)
            yield (max(self.enough - tiles * splits, 0), moved), plan

    def pipeline(self, width: int, height: int) -> tuple[int, int]:
        """A tile's stages, and the bytes of shared memory that its thread block needs."""
        card, line, bits, groups = self.card, 64, 16, 0
        if packing := self.spec.packing:
            line, bits = packing.padded(1), packing.bits
            groups = ceil_div(line, packing.group or line)
        stage = (width * bits // 8 + 2 * height + 2) * line + max(8 * groups * width, 128)  # sizeof(Stage)
        finished = 4 * height * (width + 5)  # sizeof(Finished)
        # Room for two thread blocks on a multiprocessor, where that leaves each a deep enough ring.
        stages = max((card.shared_per_multiprocessor // 2 - card.shared_reserved) // stage, 4)
        stages = max(min(stages, card.shared_per_block // stage), 3) if card.arch >= 80 else 1
        return stages, max(stages * stage, finished)


def rounded(rows: int) -> int:
    """The most rows that share a plan with `rows`."""
    step = 8 if rows <= STREAM_ROWS else 32 if rows <= 256 else 128
    return max(ceil_div(rows, step), 1) * step


class Skinny(Linear):
    """Tensor-core kernels for few rows, with RMSNorm, bias, activation and residual in one launch."""

    name = "skinny"
    dtypes = (bfloat16, float16)
    tensor_cores = True
    features = ("geglu_tanh", "gelu", "packed:int4", "packed:int8", "packed:fp8", "mixed_graphs")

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

        planner, self.plans, most = Planner(self.device, spec), dict[int, tuple[Plan, Kernel]](), 0
        while most < rows:
            plan = planner.plan(most := rounded(most + 1))
            self.plans[most] = plan, self.compile(plan)
        self.sums: tuple[Array | None, Array | None] = (None, None)
        if any(plan.splits > 1 for plan, _ in self.plans.values()):
            # Always of the full size, so it never moves. Each tile takes over 64 KiB of it.
            workspace = self.device.scratch("skinny sums", (planner.workspace // 4,), float32)
            self.sums = workspace, self.device.zeros(planner.workspace // 2**16, int32)

    def compile(self, plan: Plan) -> Kernel:
        defines: dict[str, int | DType] = {"DTYPE": self.spec.dtype, "WEIGHT_DTYPE": self.weight.dtype}
        defines |= {"NORM": self.norm_weight is not None, **plan.defines}
        if packing := self.spec.packing:
            defines |= {"BITS": packing.bits, "FP8": packing.format == "fp8"}
            defines |= {"GROUP": packing.group, "ZEROS": packing.zeros}
        return self.device.kernel(f"linear/{plan.kernel}.cu", plan.kernel, defines, dependent=True)

    def run(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows = len(x)
        if self.norm and self.norm_weight is None:
            normed = self.normed(rows)
            self.norm.run(x, normed)
            x = normed
        plan, kernel = self.plans[rounded(rows)]
        arrays = (x, self.weight, self.scales, self.zeros, self.norm_weight, self.bias, residual, out)
        last = self.sums if plan.height else (plan.outputs,)
        kernel(plan.grid(rows), plan.threads, *arrays, rows, *self.constants, *last, shared=plan.shared)

    def normed(self, rows: int) -> Array:
        return self.device.scratch("skinny normed", (rows, self.spec.k), self.spec.dtype)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Skinny]
