"""What the suites that time a whole engine share: its options, and the checks that come first."""

from typing import Any

from cupyengine.config.options import DTypeName, LoadFormat, Options
from cupyengine.device import Device
from cupyengine.engine.build import check_names
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.errors import InputError, unknown
from cupyengine.lab.bench.kinds.base import SuiteKind, VariantUnderTest
from cupyengine.lab.bench.peers import peers_of
from cupyengine.lab.bench.suites.axes import Axes
from cupyengine.lab.check.policies.allocator import check_allocator
from cupyengine.lab.check.policies.by_kind import check_policy
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import check_case, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.registry.choice import Choice, choose, option_names, require_options
from cupyengine.registry.kinds import CASES

OURS = "cupyengine"
_SET_BY_SUITE = ("model", "load_format", "dtype", "device", "compiler", "cpu_threads", "plugins")


class ModelAxes(Axes):
    model: str
    load_format: LoadFormat = "auto"
    dtype: DTypeName = "auto"


class WholeEngine(SuiteKind):
    """The variant `cupyengine`, whose options are the engine's."""

    together = False

    def names(self) -> list[str]:
        return [OURS, *peers_of(self.kind)]

    def validate(self, tested: VariantUnderTest) -> None:
        if tested.name not in self.names():
            raise InputError(unknown(f"{self.kind} variant", tested.name, self.names()))
        peer = peers_of(self.kind).get(tested.name)
        known = (
            option_names(peer) if peer else [key for key in Options.model_fields if key not in _SET_BY_SUITE]
        )
        require_options(self.kind, tested.name, tested.options, known)
        if not peer:
            check_names(self.registry, Options(**tested.options))

    def checked_options(
        self, device: Device, axes: ModelAxes, tested: VariantUnderTest, **defaults: Any
    ) -> Options:
        """Once the plugins that they name have passed their checks."""
        fixed: dict[str, Any] = {"model": axes.model, "load_format": axes.load_format, "dtype": axes.dtype}
        options = Options(**defaults | tested.options | fixed, device=device.name, plugins=self.plugins)
        check_allocator(Policies.of(self.registry, options).allocator, runs=10)
        for kind in ("scheduling", "retention"):
            if self.registry.is_foreign(choose(self.registry, kind, wanted := options.wanted(kind)).variant):
                check_policy(self.registry, kind, wanted)
        asked = [(kind, wanted) for _, kind, wanted in options.variants() if kind in CASES]
        for at, (kind, wanted) in enumerate(asked):
            choice = choose(self.registry, kind, wanted)
            if self.registry.is_foreign(choice.variant) and (kind, wanted) not in asked[:at]:
                self._check(device, choice)
        return options

    def _check(self, device: Device, choice: Choice) -> None:
        for case in variant_cases(self.registry, choice.variant):
            if not skip_reason(choice, device, case):
                try:
                    self.sanitized.require_sound(choice, device, case)
                    check_case(self.registry, choice, device, case)
                except Mismatch as mismatch:
                    raise Mismatch(f"{choice.variant.name} fails on {case.id}: {mismatch}") from None
