"""Puts a checkpoint's tensors on the device, one at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cupyengine.device import Array, Device, DType, HostArray
from cupyengine.errors import InputError
from cupyengine.models.loading.folder import WEIGHTS, weight_files
from cupyengine.models.loading.tensor_file import StoredTensor, stored_tensors
from cupyengine.ops.packed import PackedWeight

FLOAT_TYPES = ("F64", "F32", "F16", "BF16")

Change = Callable[[HostArray], HostArray]
"""Turns a tensor as it is stored into the one that kernels take."""


@dataclass(frozen=True)
class Reordered:
    """A packed weight whose column `j` multiplies input `order[j]`, as GPTQ's act-order leaves it."""

    weight: PackedWeight
    order: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.weight.shape


Weight = Array | PackedWeight | Reordered


class Weights(ABC):
    """Owns the reading of tensors, and the count of their bytes on the device."""

    def __init__(self, device: Device, dtype: DType) -> None:
        self.device = device
        self.dtype = dtype
        self.nbytes = 0

    def load(self, name: str, *shape: int, change: Change | None = None) -> Array:
        return self.stack({name: shape[0]}, *shape[1:], change=change)

    def load_transposed(self, name: str, *stored: int) -> Array:
        """A matrix whose rows are the last axis of a tensor that is stored with this shape."""
        array = self._empty(stored[-1], math.prod(stored[:-1]))
        self._fill(array, name, stored, lambda tensor: tensor.reshape(-1, len(array)).T)
        return array

    def stack(self, rows_by_name: dict[str, int], *row_shape: int, change: Change | None = None) -> Array:
        """One array holding these tensors' rows in turn, as merged QKV and gate-up weights do."""
        array, start = self._empty(sum(rows_by_name.values()), *row_shape), 0
        for name, rows in rows_by_name.items():
            self._fill(array[start : start + rows], name, (rows, *row_shape), change)
            start += rows
        return array

    def projection(
        self, rows: dict[str, int], k: int, change: Change | None = None, *, transposed: bool = False
    ) -> Weight:
        """
        The weight of one product for all of these modules, given with their numbers of rows. `change` may
        only move rows. `transposed` is for one module that is stored as [K, N]. A subclass may pack it.
        """
        tensors = {f"{module}.weight": n for module, n in rows.items()}
        if transposed:
            ((name, n),) = tensors.items()
            return self.load_transposed(name, k, n)
        return self.stack(tensors, k, change=change)

    def is_packed(self, module: str) -> bool:
        """Whether the checkpoint itself has this module quantised."""
        return False

    def _empty(self, *shape: int, dtype: DType | None = None) -> Array:
        # The CPU device's `empty` poisons, in small pages, which are slower to fill and to read.
        array = self.device.zeros(shape, self.dtype if dtype is None else dtype)
        self.nbytes += array.nbytes
        return array

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def differ(self, first: str, second: str, *shape: int) -> bool:
        """Whether both tensors are stored, with different values."""

    @abstractmethod
    def _fill(self, array: Array, name: str, stored: tuple[int, ...], change: Change | None) -> None: ...


class Checkpoint(Weights):
    """Safetensors, in one file or in shards. No other format is read, so no pickle is."""

    def __init__(self, device: Device, dtype: DType, folder: Path) -> None:
        super().__init__(device, dtype)
        self._folder = folder
        self._tensors: dict[str, StoredTensor] = {}
        for file in weight_files(folder):
            if not (folder / file).is_file():
                hint = "; only safetensors are read, and `load_format: dummy` needs none" * (file == WEIGHTS)
                raise InputError(f"{folder / file} is missing{hint}")
            self._tensors |= stored_tensors(folder / file)

    def has(self, name: str) -> bool:
        return name in self._tensors

    def read(
        self, name: str, shape: tuple[int, ...] | None, types: tuple[str, ...] = FLOAT_TYPES
    ) -> HostArray:
        """A `shape` of None takes any."""
        return self._stored(name, shape, types).read()

    def differ(self, first: str, second: str, *shape: int) -> bool:
        if not (self.has(first) and self.has(second)):
            return False
        return not all(map(np.array_equal, *(self._stored(name, shape).slabs() for name in (first, second))))

    def _stored(
        self, name: str, shape: tuple[int, ...] | None, types: tuple[str, ...] = FLOAT_TYPES
    ) -> StoredTensor:
        if name not in self._tensors:
            unexplained = self.has(name.removesuffix("weight") + "qweight")
            hint = "; it is quantised, and config.json's quantization_config does not cover it" * unexplained
            raise InputError(f"the checkpoint in {self._folder} has no tensor {name}{hint}")
        tensor = self._tensors[name]
        where = f"{tensor.path}: {name}"
        if tensor.kind not in types:
            raise InputError(f"{where} is {tensor.kind}, but config.json implies {' or '.join(types)}")
        if shape not in (None, tensor.shape):
            raise InputError(
                f"{where} has shape {list(tensor.shape)}, but config.json implies {list(shape or ())}"
            )
        return tensor

    def _fill(self, array: Array, name: str, stored: tuple[int, ...], change: Change | None) -> None:
        """A tensor that needs no change is never whole on the host: the largest can be a fifth of all."""
        tensor, start = self._stored(name, stored), 0
        for rows in [change(tensor.read())] if change else tensor.slabs():
            self.device.write(array[start : start + len(rows)], np.ascontiguousarray(rows, self.dtype))
            start += len(rows)


class DummyWeights(Weights):
    """Random weights for timing. They are cut from one small pool, so a large model loads quickly."""

    _PIECE = 2**22 + 1  # odd, so that rows do not repeat

    def __init__(self, device: Device, dtype: DType, seed: int) -> None:
        super().__init__(device, dtype)
        self._rng = np.random.default_rng(abs(seed))
        self._pool = (self._rng.standard_normal(self._PIECE + 2**16, np.float32) * 0.02).astype(dtype)

    def has(self, name: str) -> bool:
        return False

    def differ(self, first: str, second: str, *shape: int) -> bool:
        return False

    def _fill(self, array: Array, name: str, stored: tuple[int, ...], change: Change | None) -> None:
        flat = array.reshape(math.prod(array.shape))
        is_norm = len(array.shape) == 1 and name.endswith("weight")
        for start in range(0, flat.size, self._PIECE):
            piece = flat[start : start + self._PIECE]
            values = self._pool[self._rng.integers(2**16) :][: piece.size]
            self.device.write(piece, (values + 1).astype(self.dtype) if is_norm else values)
