"""An operation's arguments as JSON and NumPy arrays, from which they can be rebuilt on any device."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cupyengine.device import Array, Device, HostArray
from cupyengine.errors import InputError
from cupyengine.ops.base import Operation
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.base import Arrays, Helper
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.small.unpack import SeatStore
from cupyengine.registry.choice import Wanted, choose
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits, Variant

_OWN_MODULES = ("cupyengine.ops.", "cupyengine.variant")  # a saved case can name no other class


class Freezer:
    """Owns a copy of each array that it meets, named by its path. One that is met twice is kept once."""

    def __init__(self, device: Device, limits: Limits, wanted: Callable[[str], Wanted]) -> None:
        """`wanted` says how a config chose a kind's variant, for one that is part of a spec."""
        self.arrays: Arrays = {}
        self.live: dict[str, Array] = {}
        """The arrays on the device that those are copies of."""
        self._device, self._limits, self._wanted = device, limits, wanted

    def freeze(self, value: Any, name: str) -> Any:
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if self._device.holds(value):
            name = next((known for known, array in self.live.items() if array is value), name)
            if name not in self.live:
                self.live[name], self.arrays[name] = value, self._device.to_host(value)
            return {"array": name}
        if isinstance(value, np.ndarray):
            self.arrays[name] = value.copy()
            return {"host": name}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if isinstance(value, tuple | list):
            return {"tuple": [self.freeze(each, f"{name}.{at}") for at, each in enumerate(value)]}
        if isinstance(value, dict):
            return {"dict": self.freeze_all(value, f"{name}.")}
        if isinstance(value, Operation) and not isinstance(value, KvFormat):
            return {"operation": value.kind, "spec": self.freeze(value.spec, name)}
        if isinstance(value, Variant):
            return {"variant": value.kind, "wanted": self._wanted(value.kind)}
        members = {key: each for key, each in vars(value).items() if not key.startswith("_")}
        if isinstance(value, Batch):
            members["upload"] = value.upload.tail.host
        if isinstance(value, Batch | SeatStore):
            made = {"batch" if isinstance(value, Batch) else "store": self.freeze(self._limits, name)}
        else:
            made = {"dataclass": type(value).__name__, "module": type(value).__module__}
        return made | {"members": self.freeze_all(members, f"{name}.")}

    def freeze_all(self, values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
        """Plain arrays go first, so that each is known by its shortest name."""
        order = sorted(values, key=lambda key: not self._device.holds(values[key]))
        frozen = {key: self.freeze(values[key], prefix + key) for key in order}
        return {key: frozen[key] for key in values}


class Thawer:
    """Owns the arrays that it has put on the device, by name."""

    def __init__(self, device: Device, registry: Registry, helper: Helper, arrays: Arrays) -> None:
        self.live: dict[str, Array] = {}
        self._device, self._registry, self._helper, self._arrays = device, registry, helper, arrays

    def thaw(self, frozen: Any) -> Any:
        match frozen:
            case {"array": name}:
                if name not in self.live:
                    self.live[name] = self._device.to_device(self._arrays[name])
                return self.live[name]
            case {"host": name}:
                return self._arrays[name].copy()
            case {"dtype": name}:
                return np.dtype(name)
            case {"tuple": items}:
                return tuple(map(self.thaw, items))
            case {"dict": items}:
                return self.thaw_all(items)
            case {"operation": kind, "spec": spec}:
                return self._helper(kind, self.thaw(spec))
            case {"variant": kind, "wanted": wanted}:
                return choose(self._registry, kind, wanted)()
            case {"batch": limits, "members": members}:
                return self._batch(self.thaw(limits), self.thaw_all(members))
            case {"store": limits, "members": members}:
                return _with(SeatStore(self._device, self.thaw(limits)), self.thaw_all(members))
            case {"dataclass": name, "module": module, "members": members}:
                made = getattr(sys.modules[module], name) if module.startswith(_OWN_MODULES) else None
                if not (isinstance(made, type) and dataclasses.is_dataclass(made)):
                    raise InputError(f"{module}.{name} is not part of an operation's contract")
                return made(**self.thaw_all(members))
        return frozen

    def thaw_all(self, frozen: dict[str, Any]) -> dict[str, Any]:
        return {key: self.thaw(value) for key, value in frozen.items()}

    def _batch(self, limits: Limits, members: dict[str, Any]) -> Batch:
        batch = Batch(self._device, limits)
        tail: HostArray = members.pop("upload")
        batch.upload.tail.host[:] = tail
        batch.upload.send(len(tail))
        batch.set_lengths(members["host_query_lens"], members["host_kv_lens"])
        _with(batch, members)
        return batch


def _with(made: object, members: dict[str, Any]) -> object:
    vars(made).update({key: members[key] for key in vars(made).keys() & members})
    return made
