"""Tries a user's kernel under the sanitizer, in another process, before it is timed on the CPU device.

There a kernel shares the memory of the process that times it, so a stray write could end the whole run.
"""

import functools
import weakref
from collections.abc import Sequence

from cupyengine.device import Device
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.device.sanitizer.watch import Finding, sanitizer_missing
from cupyengine.lab.check.worker import Lost, Worker
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import Trial
from cupyengine.ops.cases.base import Case
from cupyengine.registry.choice import Choice, Wanted, choose
from cupyengine.registry.discovery import Registry


class SanitizerScreen:
    def __init__(self, plugins: Sequence[str], registry: Registry) -> None:
        self._plugins, self._registry = tuple(plugins), registry
        self._worker = Worker()
        weakref.finalize(self, self._worker.close)

    def require_sound(self, choice: Choice, device: Device, case: Case) -> None:
        """Raises Mismatch for a finding or a crash. Whether the result is right is judged later."""
        card = device.capabilities
        if not (card.emulated and self._registry.is_foreign(choice.variant)) or sanitizer_missing():
            return
        asked = (choice.variant.kind, choice.as_config())
        try:
            finding = self._worker.call(None, _launch, self._plugins, *asked, case, card.arch)
        except Lost as lost:
            finding = str(lost)
        if finding:
            self._worker.close()  # its memory may be damaged
            raise Mismatch(finding)


def _launch(plugins: tuple[str, ...], kind: str, wanted: Wanted, case: Case, arch: int) -> str | None:
    registry, device = _opened(plugins, arch)
    try:
        Trial(registry, choose(registry, kind, wanted), device, case).call.run()
    except Finding as finding:
        return str(finding)
    return None


@functools.cache
def _opened(plugins: tuple[str, ...], arch: int) -> tuple[Registry, SanitizedDevice]:
    return Registry(plugins), SanitizedDevice(arch=arch)
