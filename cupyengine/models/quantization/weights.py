"""Sources of weights whose projections reach the device packed. No dense copy of one is ever there."""

import logging
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from cupyengine.device import Array, Device, DType, HostArray, int32
from cupyengine.errors import InputError
from cupyengine.models.loading.weights import Change, Checkpoint, DummyWeights, Reordered, Weight, Weights
from cupyengine.models.quantization.layouts import Module, StoredMatrix
from cupyengine.models.quantization.quantiser import quantise
from cupyengine.models.quantization.scheme import Scheme, Setting
from cupyengine.ops.packed import GROUPS, PackedWeight, Packing, pack
from cupyengine.variant import ceil_div

_PIECE = 2**18  # weights that a thread converts at a time, so that they stay in its cache
_THREADS = 4  # with more, they only wait for the interpreter's lock
_MARKS = {"awq": ["qweight"], "gptq": ["qweight"]}
_SCALES = ["weight_scale", "weight_scale_inv"]

_PackRows = Callable[[slice], dict[str, HostArray]]


class _Packs(Weights):
    def _allocate(self, packing: Packing, n: int, k: int) -> dict[str, Array]:
        planes = packing.planes(k, self.dtype).items()
        return {name: self._empty(n, *plane.shape, dtype=plane.dtype) for name, plane in planes}

    def _upload(
        self,
        packing: Packing,
        rows: dict[str, int],
        k: int,
        modules: Iterable[_PackRows],
        change: Change | None,
    ) -> PackedWeight:
        """Packs one module after another, in pieces that several threads share."""
        arrays, first = self._allocate(packing, sum(rows.values()), k), 0
        step = 8 * ceil_div(_PIECE, 8 * k)
        for (module, n), pack_rows in zip(rows.items(), modules, strict=True):
            with ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as pool:
                pieces = list(pool.map(pack_rows, (slice(at, min(at + step, n)) for at in range(0, n, step))))
            for name, array in arrays.items():
                host = np.concatenate([piece[name] for piece in pieces])
                if name == "scales" and not np.isfinite(host).all():
                    raise InputError(f"{module} has weights that are not finite in {self.dtype}")
                self.device.write(array[first : first + n], change(host) if change else host)
            first += n
        return PackedWeight(packing, k, **arrays)

    def _reordered(self, weight: PackedWeight, order: HostArray) -> Reordered:
        array = self._empty(len(order), dtype=int32)
        self.device.write(array, order.astype(int32))
        return Reordered(weight, array)


class QuantisedAtLoad(_Packs, Checkpoint):
    """A dense checkpoint, whose projections are rounded a matrix at a time."""

    def __init__(self, device: Device, dtype: DType, folder: Path, scheme: Scheme) -> None:
        super().__init__(device, dtype, folder)
        (self._setting,) = scheme.settings

    def projection(
        self, rows: dict[str, int], k: int, change: Change | None = None, *, transposed: bool = False
    ) -> Weight:
        packing = _packing(self._setting, k)

        def module(name: str, n: int) -> _PackRows:
            weight = (
                self.read(f"{name}.weight", (k, n)).T if transposed else self.read(f"{name}.weight", (n, k))
            )
            return lambda some: quantise(packing, weight[some], self.dtype)

        return self._upload(packing, rows, k, map(module, rows, rows.values()), change)


class QuantisedCheckpoint(_Packs, Checkpoint):
    """Its codes, scales and zeros are only laid out anew. A module that it has dense stays so."""

    def __init__(self, device: Device, dtype: DType, folder: Path, scheme: Scheme) -> None:
        super().__init__(device, dtype, folder)
        self._scheme = scheme
        for name in self._tensors:
            module, _, tensor = name.rpartition(".")
            if tensor == "scales" and not self.has(f"{module}.qweight"):
                raise InputError(f"{folder}: {name} scales an activation, which is not supported")
        for notice in scheme.notices:
            logging.getLogger("cupyengine").warning(notice)

    def is_packed(self, module: str) -> bool:
        return any(self.has(f"{module}.{tensor}") for tensor in _MARKS.get(self._scheme.method, _SCALES))

    def projection(
        self, rows: dict[str, int], k: int, change: Change | None = None, *, transposed: bool = False
    ) -> Weight:
        packed = [self.is_packed(name) for name in rows]
        if not any(packed):
            return super().projection(rows, k, change, transposed=transposed)
        merged = f"{', '.join(rows)} are one product here, so they must"
        if not all(packed):
            raise InputError(f"{merged} all be quantised, or none")
        matrices = [Module(self, self._scheme, name, n, k).read() for name, n in rows.items()]
        if len({matrix.format for matrix in matrices}) > 1:
            raise InputError(f"{merged} have the same type and bits")
        order, *others = (_order(name, matrix, k) for name, matrix in zip(rows, matrices, strict=True))
        if any(not np.array_equal(order, other) for other in others):
            raise InputError(f"{merged} have the same act-order (g_idx)")

        middle = Packing(matrices[0].format).middle
        zeros = any(matrix.zeros is not None and (matrix.zeros != middle).any() for matrix in matrices)
        packing = Packing(matrices[0].format, _group([matrix.group for matrix in matrices], k), zeros)
        reordered = not np.array_equal(order, np.arange(k))
        modules = (
            partial(self._repack, packing, matrix, order if reordered else None) for matrix in matrices
        )
        weight = self._upload(packing, rows, k, modules, change)
        return self._reordered(weight, order) if reordered else weight

    def _fill(self, array: Array, name: str, stored: tuple[int, ...], change: Change | None) -> None:
        if self.is_packed(module := name.removesuffix(".weight")):
            raise InputError(f"{module} is quantised, which is supported only for projections and the head")
        super()._fill(array, name, stored, change)

    def _repack(
        self, packing: Packing, matrix: StoredMatrix, order: HostArray | None, rows: slice
    ) -> dict[str, HostArray]:
        codes = matrix.codes(rows) if order is None else matrix.codes(rows).take(order, axis=1)
        k = codes.shape[1]
        stored_group = np.arange(0, k, packing.group or k) // min(matrix.group or k, k)
        with np.errstate(over="ignore"):
            scales = matrix.scales[rows, stored_group].astype(self.dtype)
        zeros = (
            np.full(scales.shape, packing.middle)
            if matrix.zeros is None
            else matrix.zeros[rows, stored_group]
        )
        return pack(packing, codes, scales, zeros if packing.zeros else None)


class PackedDummyWeights(_Packs, DummyWeights):
    """For timing. Some random rows are quantised once for each K, and every projection repeats them."""

    def __init__(self, device: Device, dtype: DType, seed: int, setting: Setting) -> None:
        super().__init__(device, dtype, seed)
        self._setting = setting
        self._rows: dict[tuple[int, int], dict[str, HostArray]] = {}

    def projection(
        self, rows: dict[str, int], k: int, change: Change | None = None, *, transposed: bool = False
    ) -> Weight:
        packing, n = _packing(self._setting, k), sum(rows.values())
        shape = (min(n, ceil_div(self._PIECE, k)), k)
        if shape not in self._rows:
            self._rows[shape] = quantise(packing, np.resize(self._pool, shape), self.dtype)
        arrays = self._allocate(packing, n, k)
        for at in range(0, n, shape[0]):
            for name, array in arrays.items():
                self.device.write(array[at : at + shape[0]], self._rows[shape][name][: n - at])
        weight = PackedWeight(packing, k, **arrays)
        return self._reordered(weight, self._rng.permutation(k)) if self._setting.act_order else weight


def _packing(setting: Setting, k: int) -> Packing:
    return Packing(setting.format, _group([setting.group], k), not setting.symmetric)


def _group(stored: list[int], k: int) -> int:
    """The largest that the layout has, of those that divide the checkpoint's."""
    sizes = [size for size in stored if 0 < size < k]
    return math.gcd(max(GROUPS), *sizes) if sizes else 0


def _order(name: str, matrix: StoredMatrix, k: int) -> HostArray:
    """The columns, sorted so that each group's are neighbours."""
    if matrix.group_of is None:
        return np.arange(k)
    order = np.argsort(matrix.group_of, kind="stable")
    if not np.array_equal(matrix.group_of[order], np.arange(k) // min(matrix.group or k, k)):
        raise InputError(f"{name} has a g_idx whose groups are not of the size that config.json gives")
    return order
