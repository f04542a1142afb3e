"""Reads the tensors of a safetensors file, whole or some rows at a time."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike
from safetensors import SafetensorError, safe_open

from cupyengine.device import HostArray
from cupyengine.errors import InputError

_SLAB = 2**21  # elements
_DTYPES: dict[str, DTypeLike] = {
    **{f"{letter}{8 * size}": f"{letter.lower()}{size}" for letter in "FIU" for size in (1, 2, 4, 8)},
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


@dataclass(frozen=True)
class StoredTensor:
    """
    Where a tensor lies in its file. It is read from there, since safetensors' own reader has no fp8 for
    NumPy, and maps the file, so that a tensor is in memory twice while it is copied.
    """

    path: Path
    kind: str
    """Its type, by the format's name: `BF16`."""
    shape: tuple[int, ...]
    offset: int

    def read(self) -> HostArray:
        return self._elements(0, math.prod(self.shape)).reshape(self.shape)

    def slabs(self) -> Iterator[HostArray]:
        """Its rows in turn, a few MiB at a time."""
        rows, row_size = self.shape[0], math.prod(self.shape[1:])
        step = max(_SLAB // row_size, 1)
        for start in range(0, rows, step):
            count = min(step, rows - start)
            yield self._elements(start * row_size, count * row_size).reshape(count, *self.shape[1:])

    def _elements(self, start: int, count: int) -> HostArray:
        dtype = np.dtype(_DTYPES[self.kind])
        found = np.fromfile(self.path, dtype, count, offset=self.offset + start * dtype.itemsize)
        if len(found) < count:
            raise InputError(f"{self.path} was cut off while it was being read")
        return found


def stored_tensors(path: Path) -> dict[str, StoredTensor]:
    """By name. safetensors checks the header, and that the tensors fill the file."""
    try:
        with safe_open(path, framework="numpy") as checked, path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            entries, data = {name: header[name] for name in checked.keys()}, file.tell()  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}); download it again") from None
    return {
        name: StoredTensor(path, entry["dtype"], tuple(entry["shape"]), data + entry["data_offsets"][0])
        for name, entry in entries.items()
    }
