"""One call of an operation in a real model, which can be judged, saved and run again by itself."""

import hashlib
import io
import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cupyengine.device import Device
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.errors import InputError
from cupyengine.lab.check.models.frozen import Thawer
from cupyengine.lab.check.models.judge import judge
from cupyengine.lab.trial import defaults
from cupyengine.ops.attention import Attention
from cupyengine.ops.cases.base import Arrays, Helper
from cupyengine.ops.linear import Linear
from cupyengine.registry.choice import Choice, choose
from cupyengine.registry.discovery import Registry

_FORMAT = 1
_HEADER = "call.json"


@dataclass(frozen=True)
class RecordedCall:
    """Owns copies of all that the call was given. `built` and `given` are as `Freezer` makes them."""

    registry: Registry
    kind: str
    name: str
    options: dict[str, Any]
    """Of the variant that it was recorded from, which `name` names."""
    built: list[Any]
    """The arguments of its constructor, after the device."""
    given: dict[str, Any]
    """The arguments of `run`."""
    arrays: Arrays

    @cached_property
    def _reference(self) -> tuple[Any, Arrays]:
        return self._run_reference(self.arrays)

    @property
    def spec(self) -> Any:
        return self._reference[0]

    @property
    def expected(self) -> Arrays:
        """Each of `run`'s arrays as the reference leaves it."""
        return self._reference[1]

    def tests(self, variant: Any) -> bool:
        """Whether a variant can be checked on it. A cache format's kernel runs in rope's call."""
        return variant.kind == self.kind or (self.kind == "rope" and type(self.spec.kv_format) is variant)

    def unsupported(self, variant: Any) -> str | None:
        prefill = self.kind == "attention" and self.arrays["batch.host_query_lens"].max() > 1
        return "it is decode only" if prefill and variant.decode_only else None

    def judge(self, variant: Any, got: Arrays) -> float:
        """The worst relative error of what the variant left in those arrays. Raises Mismatch."""
        return judge(variant, self.spec, self.arrays, got, self.expected, lambda x: self._run_reference(x)[1])

    def check(self, choice: Choice, device: Device) -> float:
        """Runs a variant on it, and judges the result."""
        if choice.variant.kind != self.kind or choice.variant.name == self.name:
            choice = Choice(self.registry.named(self.kind, self.name), self.options)
        with device.active():
            _, got = self._run(choice, device, defaults(self.registry, device), self.arrays)
        return self.judge(choice.variant, got)

    def _run_reference(self, arrays: Arrays) -> tuple[Any, Arrays]:
        device = CpuDevice(poison=False)

        def helper(kind: str, spec: Any) -> Any:
            return choose(self.registry, kind, "reference")(device, spec, None)

        with np.errstate(all="ignore"):
            return self._run(choose(self.registry, self.kind, "reference"), device, helper, arrays)

    def _run(self, choice: Choice, device: Device, helper: Helper, arrays: Arrays) -> tuple[Any, Arrays]:
        constants, operands = (Thawer(device, self.registry, helper, arrays) for _ in range(2))
        operation = choice(device, *map(constants.thaw, self.built))
        given = operands.thaw_all(self.given)
        if isinstance(operation, Linear):
            operation.reserve(len(given["x"]))
        if isinstance(operation, Attention):
            operation.plan(given["batch"])
            given["batch"].upload.send()
            for plane in operation.block_planes:  # its own memory, which is not judged
                if operands.live.pop(f"batch.layer.planes.{plane}", None) is None:
                    raise InputError(f"the call is another variant's, and has no plane {plane!r}")
        operation.run(*given.values())
        return operation.spec, {name: device.to_host(array) for name, array in operands.live.items()}

    def save(self, stem: str) -> Path:
        """In the current folder. The name ends in a hash of the content, so no other case is replaced."""
        header = {key: getattr(self, key) for key in ("kind", "name", "options", "built", "given")}
        header |= {"format": _FORMAT, "dtypes": {name: each.dtype.name for name, each in self.arrays.items()}}
        # NumPy's files cannot name bfloat16, so every array is stored as its bits.
        stored: dict[str, Any] = {name: each.view(f"u{each.itemsize}") for name, each in self.arrays.items()}
        stored[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
        np.savez(content := io.BytesIO(), **stored)
        digest = hashlib.blake2b(content.getbuffer(), digest_size=4).hexdigest()
        path = Path(re.sub(r"[^\w.-]", "_", f"{stem}-{digest}.npz"))
        path.write_bytes(content.getbuffer())
        return path

    @staticmethod
    def load(path: Path, registry: Registry) -> "RecordedCall":
        try:
            with np.load(path, allow_pickle=False) as stored:
                header = json.loads(stored[_HEADER].tobytes())
                arrays = {name: stored[name].view(dtype) for name, dtype in header.pop("dtypes").items()}
            if (version := header.pop("format")) != _FORMAT:
                raise InputError(f"it has format {version}, and this version reads only {_FORMAT}")
            call = RecordedCall(registry, arrays=arrays, **header)
            _ = call.expected  # so that nothing wrong with the file is blamed on a variant
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except Exception:  # zip, NumPy and JSON each have their own errors for a damaged file
            raise InputError(f"{path} is damaged, or is not a case that `check --model` saved") from None
        return call
