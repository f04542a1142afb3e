"""The worker's half of checking variants: it loads the plugins and runs one check at a time."""

import functools
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cupyengine.device import Device, open_device
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from cupyengine.device.sanitizer.device import SanitizedDevice, TooLarge
from cupyengine.device.sanitizer.watch import WHOLE_RUN, Finding, sanitizer_missing
from cupyengine.errors import CannotRunHere, InputError, unknown
from cupyengine.lab.check.cost import NotForGpu, count_lines, variant_resources
from cupyengine.lab.check.messages import SAVED, Check, CheckedVariant, CheckOutcome, PluginCheck
from cupyengine.lab.check.models.checker import ModelChecker
from cupyengine.lab.check.models.recorded import RecordedCall
from cupyengine.lab.check.policies.by_kind import check_policy
from cupyengine.lab.check.user_code import Overdue, explain, time_limit
from cupyengine.lab.check.variants import far_blocks
from cupyengine.lab.check.variants.diagnose import diagnose
from cupyengine.lab.check.variants.far_blocks import FarBlocksCase
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import Trial, check_case, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.ops.base import refusal
from cupyengine.ops.cases.base import Case
from cupyengine.paths import user_path
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import BUNDLED, Entry, Registry
from cupyengine.registry.kinds import CASES, KINDS

_CALLS = "random-calls"
_CUPY = "it needs a GPU, since it uses CuPy"


def ask(job: PluginCheck, method: Callable[..., Any], *arguments: Any) -> Any:
    """What the command has its worker call. The checker lasts as long as the process."""
    return method(_checker(job), *arguments)


@functools.cache
def _checker(job: PluginCheck) -> "Checker":
    return Checker(job)


@functools.cache
def cases_of(registry: Registry, kind: str, name: str) -> dict[str, Case]:
    """By id, smallest first."""
    listed = variant_cases(registry, registry.named(kind, name))
    cases = sorted(listed, key=lambda case: case.cost().bytes + case.cost().flops)
    if kind == "attention":
        specs = dict.fromkeys(case.spec for case in listed)
        cases += [FarBlocksCase(spec, (17, 40), lengths) for spec in specs for lengths in ((), (17, 3))]
    return {case.id: case for case in cases}


class Checker:
    """Owns the plugins under test, the devices that they run on, and what has proved to need a GPU."""

    def __init__(self, job: PluginCheck) -> None:
        self._job = job
        self._registry = Registry(job.files)
        self._saved = RecordedCall.load(user_path(job.case), self._registry) if job.case else None
        self._models: dict[tuple[str, str], ModelChecker] = {}
        self._needs_gpu: dict[object, str] = {}
        self._devices: dict[str, Device] = {}
        chosen = open_device(job.device, job.compiler)
        if job.device in ("auto", "cpu") and (why := sanitizer_missing()):
            forwards = CpuDevice(compiler=job.compiler, threads=1)  # so that a race shows in the same way
            self._devices[f"the CPU device, unsanitized ({why})"] = forwards
            backwards = CpuDevice(reverse=True, compiler=job.compiler)
            self._devices["the same with its threads in reverse order"] = backwards
        elif job.device in ("auto", "cpu"):
            sanitized = SanitizedDevice(timeout=job.timeout, compiler=job.compiler)
            self._devices["the CPU device, under the sanitizer"] = sanitized
        if chosen.capabilities.cupy:
            self._devices[f"{chosen.name} ({chosen.description})"] = chosen

    def devices(self) -> list[str]:
        return list(self._devices)

    def broken(self) -> dict[str, str]:
        return self._registry.broken

    def subjects(self) -> list[CheckedVariant]:
        kind, name, case = (*self._job.only.split("/", 2), "", "")[:3]
        if kind and kind not in KINDS:
            raise InputError(f"--only: {unknown('kind', kind, KINDS)}")
        if name:
            self._registry.named(kind, name)
        entries = filter(self._asked_for, self._registry.entries(kind or None))
        subjects = [
            self._subject(entry, case)
            for entry in entries
            if name in ("", entry.variant.name) and (not self._saved or self._saved.tests(entry.variant))
        ]
        if not subjects:
            which = f" of the saved case's kind, {self._saved.kind}," if self._saved else ""
            which += f" that matches --only {self._job.only}" if self._job.only else ""
            raise InputError(f"there is no variant{which} in {', '.join(self._job.files) or 'any plugin'}")
        return subjects

    def in_model(self, kind: str, name: str, method: Callable[[ModelChecker], Any]) -> Any:
        return method(self._model(kind, name))

    def run(self, check: Check) -> CheckOutcome:
        outcome = CheckOutcome()
        try:
            with time_limit(WHOLE_RUN * self._job.timeout):
                if check.kind in CASES:
                    for label, device in self._devices.items():
                        self._run_case(check, label, device, outcome)
                else:
                    outcome.calls = check_policy(self._registry, check.kind, check.name)
                    outcome.ran = True
        except (Mismatch, Finding) as error:
            outcome.failure = str(error)
        except (Exception, SystemExit, Overdue) as error:
            outcome.failure = explain(error)
        for device in self._devices.values():
            outcome.front_ends.add(device.front_ends)
        return outcome

    def cost(self, checks: list[Check]) -> tuple[list[str], tuple[Check, str] | None]:
        """For the largest of these, and of prefill and decode each. Then a failure, if NVRTC finds one."""
        largest: dict[bool, Check] = {}
        for check in sorted(checks, key=lambda check: self._case(check).cost().bytes):
            largest[self._case(check).same_launches] = check
        lines = []
        for check in largest.values():
            try:
                found = self._cost(check)
            except NotForGpu as error:
                if not self._needs_gpu.keys() & self._keys(check):
                    return [], (check, f"it would not run on a GPU: {error}")
                found = [f"No registers or spills: {error}"]  # it may be for a card that is not among ours
            lines += [f"Counts, not timings, for {check.case}:", *(f"  {line}" for line in found)] * bool(
                found
            )
        return lines, None

    def _subject(self, entry: Entry, only: str) -> CheckedVariant:
        kind, name = entry.variant.kind, entry.variant.name
        ids = (
            [SAVED]
            if self._saved
            else list(cases_of(self._registry, kind, name))
            if kind in CASES
            else [_CALLS]
        )
        model = self._model(kind, name) if self._job.model else None
        shaped = tuple(each for each in model.cases if each not in ids) if model else ()
        if only and only not in (*ids, *shaped):
            raise InputError(f"--only: {unknown('case', only, (*ids, *shaped)).partition('; supported')[0]}")
        checks = [Check(kind, name, each) for each in ([only] if only else (*ids, *shaped))]
        origin = Path(entry.origin).name if Path(entry.origin).is_absolute() else entry.origin
        approximate = getattr(entry.variant, "approximate", False)
        return CheckedVariant(kind, name, origin, approximate, checks, shaped, bool(model and model.specs))

    def _model(self, kind: str, name: str) -> ModelChecker:
        if (kind, name) not in self._models:
            self._models[kind, name] = ModelChecker(
                self._job, self._registry, self._registry.named(kind, name)
            )
        return self._models[kind, name]

    def _asked_for(self, entry: Entry) -> bool:
        named = {user_path(file).resolve() for file in self._job.files}
        file = sys.modules[entry.variant.__module__].__file__ if entry.origin == BUNDLED else entry.origin
        return not named or Path(file or "") in named

    def _choice(self, check: Check) -> Choice:
        return Choice(self._registry.named(check.kind, check.name))

    def _case(self, check: Check) -> Case:
        cases = cases_of(self._registry, check.kind, check.name)
        return cases.get(check.case) or self._model(check.kind, check.name).cases[check.case]

    def _keys(self, check: Check) -> set[object]:
        return {(self._choice(check).variant, self._case(check).spec, label) for label in self._devices}

    def _run_case(self, check: Check, label: str, device: Device, outcome: CheckOutcome) -> None:
        choice, case = self._choice(check), self._saved or self._case(check)
        key = (choice.variant, case.spec, label)
        on = f"on {device.name}, " if len(self._devices) > 1 else ""
        if why := refusal(choice.variant, device, case.spec) or case.unsupported(choice.variant):
            outcome.skips.append(on + why)
            return
        try:
            if key not in self._needs_gpu:
                error = self._checked(choice, device, case, on)
                dtype = str(getattr(case.spec, "dtype", "int32"))
                outcome.errors[dtype], outcome.ran = max(error, outcome.errors.get(dtype, 0)), True
                return
        except TooLarge as reason:
            outcome.skips.append(f"{on}{reason}")
            return
        except CannotRunHere as reason:
            self._needs_gpu[key] = str(reason)
        except Exception as reason:
            if device.capabilities.cupy or not _comes_from_cupy(reason):
                raise
            self._needs_gpu[key] = _CUPY
        outcome.skips.append(self._needs_gpu[key])
        outcome.needs_gpu = True

    def _checked(self, choice: Choice, device: Device, case: Case | RecordedCall, on: str) -> float:
        """Adds what is known of the cause to a wrong result."""
        unused = device.take_unused if isinstance(device, SanitizedDevice) else list
        unused()
        try:
            if isinstance(case, RecordedCall):
                return case.check(choice, device)
            return check_case(self._registry, choice, device, case)
        except Mismatch as mismatch:
            lines = [f"{on}{mismatch}"]
        if names := unused():
            lines.append(f"No thread read or wrote {' or '.join(names)}.")
        if isinstance(case, Case) and (cause := diagnose(self._registry, choice, device, case)):
            lines.append(f"The likely cause: {cause}.")
        elif isinstance(case, FarBlocksCase):
            lines.append(far_blocks.HINT)
        raise Mismatch("\n".join(lines))

    def _cost(self, check: Check) -> list[str]:
        choice, case, lines = self._choice(check), self._case(check), list[str]()

        def launch(device: Device) -> str | None:
            if not (why := skip_reason(choice, device, case)):
                Trial(self._registry, choice, device, case).call.run()
            return why

        for label, device in self._devices.items():
            if (
                isinstance(device, SanitizedDevice)
                and (choice.variant, case.spec, label) not in self._needs_gpu
            ):
                before = device.launches
                with device.counting() as kernels:
                    launch(device)
                unseen = device.launches - before - sum(counts.launches for counts in kernels)
                lines += count_lines(kernels, None if unseen else case.for_variant(choice).cost().bytes)
                if unseen:
                    lines.append(
                        "The product runs as host code, which the sanitizer neither checks nor counts."
                    )
        if not choice.variant.needs_compiler or _CUPY in map(self._needs_gpu.get, self._keys(check)):
            return lines
        if why := nvrtc_missing():
            return [*lines, f"No registers or spills: {why}."]
        return lines + variant_resources(launch)


def _comes_from_cupy(error: Exception) -> bool:
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules += [type(error).__module__, getattr(error, "name", None) or ""]
    return any(name.partition(".")[0] in ("cupy", "cupyx", "cupy_backends") for name in modules)
