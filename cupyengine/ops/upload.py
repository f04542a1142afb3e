"""The one buffer that carries a step from the host to the device."""

from dataclasses import dataclass

import numpy as np

from cupyengine.device import Array, Device, HostArray, int32
from cupyengine.errors import InputError

_PLAN_ROOM = 2**20  # int32s


@dataclass(frozen=True)
class Field:
    """Write to `host` before the upload, and kernels find it in `device`, which never moves."""

    host: HostArray
    device: Array


class Upload:
    """Fields grow down from a pivot and the tail grows up, so the part in use is one run of memory."""

    def __init__(self, device: Device, field_room: int, tail_room: int) -> None:
        self._device = device
        self._pivot = self._low = (field_room + _PLAN_ROOM) // 4 * 4
        size = self._pivot + tail_room
        self._whole = Field(np.zeros(size, int32), device.zeros(size, int32))
        self.tail = self._part(self._pivot, size)
        self._fields = self._part(self._low, self._pivot)  # all that most steps send

    def field(self, *shape: int) -> Field:
        """A new int32 field, zeroed and aligned to 16 bytes."""
        size = int(np.prod(shape))
        start = (self._low - size) // 4 * 4
        if start < 0:
            raise InputError(f"a plan of {size:,} integers is too large; lower max_model_len or max_num_seqs")
        self._low, self._fields = start, self._part(start, self._pivot)
        part = self._part(start, start + size)
        return Field(part.host.reshape(shape), part.device.reshape(shape))

    def send(self, tail_used: int = 0) -> None:
        used = self._part(self._low, self._pivot + tail_used) if tail_used else self._fields
        self._device.write(used.device, used.host)

    def _part(self, start: int, end: int) -> Field:
        return Field(self._whole.host[start:end], self._whole.device[start:end])
