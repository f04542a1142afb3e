"""Wraps an engine and its operations from outside, so that a run with no profile pays nothing."""

import functools
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from cupyengine.cache.allocator import Allocator
from cupyengine.config.options import Options
from cupyengine.device import HostArray
from cupyengine.engine.build import load
from cupyengine.engine.request import Request
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.step import Step
from cupyengine.lab.profile.host_time import HostTime
from cupyengine.lab.profile.least_bytes import least_bytes, least_bytes_with_rope
from cupyengine.lab.profile.recorder import Recorder
from cupyengine.lab.profile.results import Profile, StepRecord
from cupyengine.ops.attention import Attention
from cupyengine.ops.base import Operation
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Variant


class Profiler:
    """Owns an engine, in `loaded`, whose every step is recorded, and the profile that comes of that."""

    def __init__(self, options: Options, registry: Registry) -> None:
        self._launching = False  # what runs while the model loads is no part of a step
        self.loaded = load(options, registry=registry.derive(self._recorded))
        device = self.loaded.runner.device
        self._host = HostTime(device)
        self._recorder = Recorder(device, self._host)
        hardware, cost_s = self.loaded.hardware, self._recorder.timestamps.cost_s
        self._profile = Profile(hardware.device, hardware.emulated, cost_s, self._host.seconds)
        self._launched: deque[StepRecord] = deque()
        self._step_began = 0.0

        engine = self.loaded.engine
        self._by_budget = bool(engine.scheduler.dropper and engine.scheduler.dropper.policy.budget)
        self._runner, self._engine_step = engine.runner, engine.step
        engine.runner = self
        engine.step = self._step  # type: ignore[method-assign]
        device.capture = self._recorder.capture  # type: ignore[method-assign]

    def finish(self) -> Profile:
        """Waits for the steps that are still in flight, and takes the wrappers off."""
        self._collect(keep=0)
        # They are reference cycles, and the next run of a matrix needs this engine's memory at once.
        del self.loaded.engine.step, self.loaded.runner.device.capture
        del self.loaded, self._runner, self._engine_step, self._recorder
        return self._profile

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        """As the engine's runner."""
        host, began = self._host, time.perf_counter()
        decodes = step.decode_only or (
            step.drafts is not None and bool((step.counts - step.drafts == 1).all())
        )
        record = self._recorder.step = StepRecord(decodes, len(step.seqs), int(step.counts.sum()))
        host.switch("launch")
        self._launching = True
        try:
            with host.nvtx_range("decode step" if decodes else "step with prefill"):
                launched = self._runner.launch(step, allocator)
            self._recorder.flush()
        finally:
            self._launching = False
        host.switch("retire")
        record.launches, record.replayed = launched.launches, launched.replayed
        record.host_spans += [("schedule", self._step_began, began), ("launch", began, time.perf_counter())]
        self._launched.append(record)
        launched.tokens = self._waiting(launched.tokens, record)
        return launched

    def _step(self) -> list[Request]:
        self._step_began = time.perf_counter()
        with self._host.phase("schedule"):
            ended = self._engine_step()
            for record in self._launched:
                if record.host_spans[-1][0] == "wait":  # it has just been retired
                    record.host_spans.append(("retire", record.host_spans[-1][2], time.perf_counter()))
            self._collect(keep=1)  # the newest step may still be running
        return ended

    def _waiting(self, tokens: Callable[[], HostArray], record: StepRecord) -> Callable[[], HostArray]:
        def wait() -> HostArray:
            began = time.perf_counter()
            self._host.switch("wait")
            result = tokens()
            self._host.switch("retire")
            record.host_spans.append(("wait", began, time.perf_counter()))
            return result

        return wait

    def _collect(self, keep: int) -> None:
        with self._host.phase("profiling"):
            while len(self._launched) > keep:
                self._recorder.collect(record := self._launched.popleft())
                self._profile.add(record)

    def _recorded(self, variant: type[Variant]) -> type[Variant]:
        """A subclass of an operation's variant, in which the methods that launch are recorded."""
        if not (issubclass(variant, Operation) and hasattr(variant, "run")):
            return variant
        methods = {"run": self._recording(variant.run, least_bytes)}
        if issubclass(variant, Attention):
            methods["update_planes"] = self._recording(variant.update_planes, lambda *_, **__: 0)
            methods["run_with_rope"] = self._recording(variant.run_with_rope, least_bytes_with_rope, "+rope")
        return type(variant.__name__, (variant,), {**methods, "__module__": variant.__module__})

    def _recording(
        self, method: Callable[..., None], cost: Callable[..., int | None], suffix: str = ""
    ) -> Callable[..., None]:
        def recorded(operation: Operation[Any], *arguments: Any, **keywords: Any) -> None:
            if not self._launching:
                return method(operation, *arguments, **keywords)
            least = functools.partial(cost, operation, *arguments, by_budget=self._by_budget, **keywords)
            with self._recorder.operation(operation.kind, operation.name + suffix, least):
                return method(operation, *arguments, **keywords)

        return recorded
