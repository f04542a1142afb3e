"""One run of some suites. Each benchmark is a pytest item, but a case's variants are measured together."""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cupyengine.device import Device
from cupyengine.errors import InputError
from cupyengine.lab.bench.kinds.base import (
    Bench,
    BenchOutcome,
    Measured,
    Refused,
    SuiteKind,
    VariantUnderTest,
)
from cupyengine.lab.bench.results.record import Record
from cupyengine.lab.bench.suites.suite import Group, bundled_suites, find_suite, load_suite
from cupyengine.lab.bench.timing.roofline import Roofline
from cupyengine.lab.bench.timing.rounds import TimeBudget


@dataclass(frozen=True, eq=False)
class Benchmark:
    group: Group
    tested: VariantUnderTest

    @property
    def id(self) -> str:
        return f"{self.group.id}-{self.tested.label}"


class Run:
    """Owns the benchmarks of some suites, and their outcomes once they are measured."""

    def __init__(
        self, suites: Sequence[str], device: Device, budget: TimeBudget, *, counting: bool = False
    ) -> None:
        """With no suites named, it takes all the bundled ones."""
        self.device = device
        self.host = _processor()
        self._kinds: dict[str, SuiteKind] = {}
        """By case: what measures it, with the plugins of every suite that has that case."""
        paths = [find_suite(name) for name in suites] or list(bundled_suites().values())
        cases: dict[str, dict[str, Benchmark]] = {}
        joined: dict[tuple[str, ...], SuiteKind] = {}
        for path in paths:
            for group in load_suite(path, device):
                found = cases.setdefault(group.id, {})
                if any(earlier.group.axes != group.axes for earlier in found.values()):
                    raise InputError(f"two models in the suite {group.suite} have the same name: {group.id}")
                self._join(path, group, joined)
                for tested in group.variants:
                    found.setdefault(tested.label, Benchmark(group, tested))
        self.benchmarks = [benchmark for found in cases.values() for benchmark in found.values()]
        self.outcomes: dict[Benchmark, BenchOutcome] = {}
        self._bench = Bench(device, Roofline(device), budget, counting)
        self._companions: set[Benchmark] = set()

    def _join(self, path: Path, group: Group, joined: dict[tuple[str, ...], SuiteKind]) -> None:
        """Suites that share a case are timed in turns on it, so their plugins must not share a name."""
        kind = self._kinds.setdefault(group.id, group.suite_kind)
        plugins = list(dict.fromkeys([*kind.plugins, *group.suite_kind.plugins]))
        if len(plugins) > len(set(kind.plugins)):
            key = (kind.kind, *plugins)
            try:
                self._kinds[group.id] = joined.get(key) or joined.setdefault(
                    key, type(kind)(kind.kind, plugins)
                )
            except InputError as error:
                raise InputError(f"{path} cannot be timed with the suites before it: {error}") from None

    def select(self, benchmarks: Iterable[Benchmark]) -> None:
        """Those that will be asked for. Others are not measured along with them."""
        self._companions = set(benchmarks)

    def outcome(self, benchmark: Benchmark) -> BenchOutcome:
        if benchmark not in self.outcomes:
            group = benchmark.group
            companions = self._companions if group.suite_kind.together else set()
            together = [
                other
                for other in self.benchmarks
                if other is benchmark or (other.group.id == group.id and other in companions)
            ]
            try:
                outcomes = self._kinds[group.id].measure(
                    self._bench, group.axes, [each.tested for each in together]
                )
            except (InputError, MemoryError) as error:
                problem = Refused(f"the case cannot be set up: {error or 'the host is out of memory'}")
                outcomes = {each.tested.label: problem for each in together}
            self.outcomes |= {each: outcomes[each.tested.label] for each in together}
        return self.outcomes[benchmark]

    def record(self, benchmark: Benchmark, measured: Measured | None = None) -> Record:
        group, device = benchmark.group, self.device
        emulated = device.capabilities.emulated and group.suite_kind.runs_kernels
        on_host = not group.suite_kind.uses_device or (device.capabilities.emulated and not emulated)
        through = ", from PTX" * (device.compiler == "nvidia")  # its times are not those of the host's code
        card = f"{device.description} ({self.host}{through})" if emulated else device.description
        return Record(
            suite=group.suite,
            kind=group.suite_kind.kind,
            case=group.id,
            axes=group.axes.values(),
            variant=benchmark.tested.label,
            baseline=group.baseline,
            device=f"host ({self.host})" if on_host else card,
            emulated=emulated,
            sweep=benchmark.tested.sweep,
            **(measured.details if measured else {"timing": ""}),
        )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*:\s*(.+)", info.read_text(), re.MULTILINE) if info.is_file() else None
    return named[1] if named else platform.processor() or platform.machine()
