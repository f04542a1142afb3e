"""The CPU device's own weight product. The work is done by the host code in `cuda/native/`."""

import functools
import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cupyengine.device.base import Array
from cupyengine.device.cpu import host_compiler
from cupyengine.device.cpu.array import memory_of
from cupyengine.device.dtypes import FLOATS
from cupyengine.errors import KernelError
from cupyengine.paths import CUDA_DIR, cache_dir

if TYPE_CHECKING:
    from cupyengine.device.cpu.device import CpuDevice

NATIVE_DIR = CUDA_DIR / "native"
OPTIONS: tuple[str, ...] = ("-O2", "-ffp-contract=off", f"-I{NATIVE_DIR}")

_ACTIVATIONS = (None, "swiglu", "gelu_tanh", "geglu_tanh", "gelu")  # enum Activation in activations.h
_GATED = ("swiglu", "geglu_tanh")
_BLOCK_ROWS = 72  # as floats, a slice of this many rows fits in L2
_ITEM_COLUMNS = 256  # an item widens its rows anew, which this many columns pay for
_ITEMS_PER_THREAD = 8  # at most; more than one, so that a slow core holds up the others less
_ITEM_WORK = 2**15  # multiply-adds; fewer do not pay for waking a thread
_SLAB = 2**20  # weights that NumPy's product widens at a time


class NativeProduct:
    """
    Owns the arguments of one matrix's product: `activation(norm(x) @ weight.T + bias) + residual`.
    With `packing`, a format's name, `weight` is the codes of `k` weights a row, as in `ops/packed.py`.
    The norm is there if `norm_weight` is. A call is one launch, and can be captured.
    """

    def __init__(
        self,
        device: "CpuDevice",
        compiler: str,
        weight: Array,
        *,
        packing: str | None = None,
        k: int | None = None,
        group: int = 0,
        scales: Array | None = None,
        zeros: Array | None = None,
        bias: Array | None = None,
        norm_weight: Array | None = None,
        norm_bias: Array | None = None,
        eps: float = 0.0,
        centered: bool = False,
        activation: str | None = None,
    ) -> None:
        arrays = (weight, scales, zeros, bias, norm_weight, norm_bias)
        if not all(array is None or (device.holds(array) and array.flags.c_contiguous) for array in arrays):
            raise KernelError("the native product needs contiguous arrays on the CPU device")
        self._dtype = weight.dtype if scales is None else scales.dtype
        self._n, self._k = len(weight), k or weight.shape[1]
        self._out_size = self._n // 2 if activation in _GATED else self._n
        self._threads, self._holds = device.threads, device.holds
        self._run = device.host_function(
            _library(compiler, self._dtype.name, packing, cache_dir()), "product"
        )
        self._constants = (  # the rest of struct Product in product.cpp
            *(weight, scales, zeros, weight.nbytes // self._n),
            *(0 if scales is None else scales.shape[1], (group or 2**30).bit_length() - 1),
            *(bias, norm_weight, norm_bias),
            *(self._k, self._out_size, _ACTIVATIONS.index(activation), centered, float(eps)),
        )

    def __call__(self, x: Array, out: Array, residual: Array | None = None) -> None:
        rows = len(x)
        self._require("x", x, (rows, self._k))
        self._require("out", out, (rows, self._out_size))
        if residual is not None:
            self._require("residual", residual, out.shape)
        blocks = math.ceil(rows / _BLOCK_ROWS)
        block_rows = 3 * math.ceil(rows / blocks / 3)  # whole tiles
        blocks = math.ceil(rows / block_rows)
        ranges = self._ranges(rows, blocks)
        self._run(blocks * ranges, x, residual, out, rows, block_rows, ranges, *self._constants)

    def _ranges(self, rows: int, blocks: int) -> int:
        """Into how many ranges of columns each block of rows is cut. No result depends on it."""
        threads = min(self._threads, rows * self._n * self._k // _ITEM_WORK)
        if threads < 2:
            return 1
        each = min(max(blocks * self._n // (_ITEM_COLUMNS * threads), 1), _ITEMS_PER_THREAD)
        return min(math.ceil(threads * each / blocks), math.ceil(self._out_size / 32))

    def _require(self, name: str, array: Array, shape: tuple[int, ...]) -> None:
        if not (self._holds(array) and takes(array) and (array.dtype, array.shape) == (self._dtype, shape)):
            raise KernelError(
                f"the product needs a contiguous {self._dtype}{shape} as `{name}`, not {array!r}"
            )


@functools.cache
def _library(compiler: str, dtype: str, packing: str | None, _cache: Path) -> Path:
    reader = f"Packed<{dtype}, {packing}>" if packing else f"Dense<{dtype}>"
    digest = host_compiler.folder_digest(NATIVE_DIR)  # the cache does not look at included files
    text = f"// {digest}\n#define DTYPE {dtype}\n#define WEIGHTS {reader}\n#include <product.cpp>\n"
    return host_compiler.build(compiler, text, OPTIONS, "the CPU device's product")


def takes(array: Array) -> bool:
    """Whether it is a matrix that the native product can read."""
    return len(array.shape) == 2 and array.size > 0 and array.dtype in FLOATS and array.flags.c_contiguous


def overlap(first: Array, second: Array) -> bool:
    return bool(np.may_share_memory(memory_of(first), memory_of(second)))


def multiply_in_numpy(x: Array, weight: Array, out: Array) -> None:
    """For strided arrays, and hosts with no compiler. BLAS gets the weight a slab at a time."""
    inputs, weights, outputs = memory_of(x).astype(np.float32), memory_of(weight), memory_of(out)
    rows = max(_SLAB // max(weights.shape[1], 1), 1)
    with np.errstate(all="ignore"):
        for start in range(0, len(weights), rows):
            slab = weights[start : start + rows].astype(np.float32, copy=False)
            outputs[..., start : start + rows] = inputs @ slab.T
