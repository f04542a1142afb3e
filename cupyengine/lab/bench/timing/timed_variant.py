"""One variant of an operation as it is timed: checked, replayed over cold buffers, and checked again."""

import statistics
from collections.abc import Callable
from typing import Any

from cupyengine.lab.bench.peers import Peer
from cupyengine.lab.bench.timing.cold_buffers import ColdBuffers, Draw
from cupyengine.lab.bench.timing.rounds import Timed, on_device, on_host
from cupyengine.lab.compare import Mismatch, declared_limit
from cupyengine.lab.trial import defaults
from cupyengine.ops.cases.base import Call, Case
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry

_SLOW_CALL_S = 0.02  # no cache matters to such a call, so one copy will do
_PLAN_ROUNDS = 5


class TimedVariant:
    """One variant, bound to the copies in `ColdBuffers`."""

    def __init__(self, registry: Registry, choice: Choice, buffers: ColdBuffers, case: Case) -> None:
        self._registry, self._choice, self._buffers, self._case = registry, choice, buffers, case
        self._calls: list[Call] = []
        self._peers: list[Peer] = []
        self._work: Callable[[], None] = self._run_each
        self.graphed = bool(choice.variant.capturable)
        self.may_skip_keys = choice.variant.kind == "attention" and choice.variant.approximate
        """If so, the case's least bytes are no floor for it."""

    def check(self) -> None:
        buffers = self._buffers
        buffers.load(buffers.first)
        self._bind(1)
        self._plan(buffers.first)
        self._run_each()
        self._verify(buffers.first, 0, inputs=True)

    def prepare(self) -> Timed:
        """On other inputs than those of the check, so that a remembered result is a wrong one."""
        buffers, device = self._buffers, self._buffers.device
        buffers.load(buffers.second)
        for peer in self._peers:
            peer.forget()
        self._plan(buffers.second)
        self._run_each()
        if len(buffers.copies) > 1 and device.elapsed(self._run_each) < _SLOW_CALL_S:
            self._bind(len(buffers.copies))
            self._plan(buffers.second)
            self._run_each()
        if self.graphed:
            self._work = device.capture(self._run_each).replay
        return on_device(
            device, self._work, len(self._calls), before=buffers.evict, repeat=buffers.stays_cold
        )

    def check_again(self) -> None:
        """Runs the very work that was timed."""
        buffers = self._buffers
        buffers.load(buffers.second)
        self._plan(buffers.second)
        self._work()
        try:
            self._verify(buffers.second, 0, inputs=True)
            self._verify(buffers.second, len(self._calls) - 1, inputs=False)
        except Mismatch as mismatch:
            raise Mismatch(f"it passed the check, but as it was timed, {mismatch}") from None

    def plan_s(self) -> float:
        """The host's time to plan a step and queue its upload."""
        timed = on_host(lambda: self._calls[0].plan(self._buffers.second.arrays))
        return statistics.median(timed.round() for _ in range(_PLAN_ROUNDS))

    def _bind(self, copies: int) -> None:
        device = self._buffers.device

        def build(*arguments: Any) -> Any:
            if isinstance(built := self._choice(*arguments), Peer):
                self._peers.append(built)
            return built

        for copy in self._buffers.copies[len(self._calls) : copies]:
            self._calls.append(self._case.bind(build, defaults(self._registry, device), device, copy))

    def _plan(self, draw: Draw) -> None:
        for call in self._calls:
            call.plan(draw.arrays)

    def _run_each(self) -> None:
        for call in self._calls:
            call.run()

    def _verify(self, draw: Draw, copy: int, *, inputs: bool) -> None:
        if self._peers:
            self._peers[copy].deliver()
        self._buffers.verify(draw, copy, inputs=inputs, limit=declared_limit(self._choice.variant))
