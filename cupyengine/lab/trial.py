"""Runs one variant on one case, in buffers that the harness owns."""

import numpy as np

from cupyengine.device import Device
from cupyengine.lab.compare import Mismatch, compare, declared_limit, require_unchanged
from cupyengine.ops.base import refusal
from cupyengine.ops.cases.base import Case, Helper
from cupyengine.registry.choice import Choice, choose
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits


class Trial:
    """A variant bound to a case's buffers, which are filled and planned, ready for `call.run()`."""

    def __init__(self, registry: Registry, choice: Choice, device: Device, case: Case, seed: int = 0) -> None:
        self.device = device
        self._limit = declared_limit(choice.variant)
        self.case = case = case.for_variant(choice)
        if flaw := case.flaw():
            raise Mismatch(flaw)
        self._rng = np.random.default_rng(seed)
        self._constants = case.constants(self._rng)
        self.arrays = self._constants | case.arrays(self._rng)
        self.buffers = {name: device.to_device(array) for name, array in self.arrays.items()}
        self.call = case.bind(choice, defaults(registry, device), device, self.buffers)
        self.call.plan(self.arrays)

    def refill(self) -> None:
        """Draws new inputs into the same buffers, and plans again."""
        self.case = self.case.redrawn()
        drawn = self.case.arrays(self._rng)
        for name, array in drawn.items():
            self.device.write(self.buffers[name], array)
        self.arrays = self._constants | drawn
        self.call.plan(self.arrays)

    def verify(self) -> float:
        """After one run: the worst relative error. Raises Mismatch if an output or an input is wrong."""
        results = {name: self.device.to_host(buffer) for name, buffer in self.buffers.items()}
        expected, worst = self.case.accepted(self.arrays, results), 0.0
        for name, got in sorted(results.items(), key=lambda item: item[0] in expected):
            if name in expected:
                worst = max(worst, compare(name, got, expected[name], limit=self._limit))
            else:
                require_unchanged(name, got, self.arrays[name])
        return worst


def defaults(registry: Registry, device: Device) -> Helper:
    """Builds the other operations that a case needs, such as the norm inside a linear layer."""
    return lambda kind, spec: choose(registry, kind, "auto", device, spec)(device, spec, Limits())


def skip_reason(choice: Choice, device: Device, case: Case) -> str | None:
    return refusal(choice.variant, device, case.spec) or case.unsupported(choice.variant)


def check_case(registry: Registry, choice: Choice, device: Device, case: Case) -> float:
    """
    Checks twice, and returns the worst error. The second draw reuses the buffers and, where the engine
    would, a graph captured on the first, so a result kept by address or a frozen length fails.
    """
    with device.active():
        trial = Trial(registry, choice, device, case)
        trial.call.run()
        first = trial.verify()
        graph = device.capture(trial.call.run) if choice.variant.capturable and case.same_launches else None
        trial.refill()
        (graph.replay if graph else trial.call.run)()
        try:
            return max(first, trial.verify())
        except Mismatch as mismatch:
            how = "a graph's replay" if graph else "a second run"
            raise Mismatch(f"after {how} on new inputs in the same buffers, {mismatch}") from None
