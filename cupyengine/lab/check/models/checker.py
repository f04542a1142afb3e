"""The worker's half of `--model`."""

import functools
import gc
from dataclasses import replace
from typing import Any

from cupyengine.config.options import Options
from cupyengine.device import open_device
from cupyengine.lab.check.messages import PluginCheck, RealCalls
from cupyengine.lab.check.models.setup import ModelSetup
from cupyengine.lab.check.models.shapes import cases_for, specs_of
from cupyengine.lab.check.models.watch import WatchedRun
from cupyengine.lab.evaluate.perplexity import Quality, measure_quality
from cupyengine.ops.base import refusal
from cupyengine.ops.cases.base import Case
from cupyengine.ops.kv_format import KvFormat
from cupyengine.registry.choice import choose
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS


class ModelChecker:
    """Owns what is known of one variant in the job's model: its options, its specs, and a run in progress."""

    def __init__(self, job: PluginCheck, registry: Registry, variant: type[Any]) -> None:
        self._registry, self._variant = registry, variant
        self._setup, self._device = _setup(job), open_device(job.device, job.compiler, cpu_threads=1)
        self._is_format = issubclass(variant, KvFormat)
        self._operation = choose(registry, "rope", "auto").variant if self._is_format else variant
        """The variant whose calls are watched. A cache format's kernel runs in rope's call."""
        self._run: WatchedRun | None = None

    @functools.cached_property
    def options(self) -> Options:
        return self._setup.options(self._variant, self._registry, self._device)

    @functools.cached_property
    def specs(self) -> list[Any]:
        """Empty if the model has no operation of this kind."""
        kind = KINDS[self._operation.kind]
        return specs_of(self.options, self._registry, self._operation) if kind.key and kind.reference else []

    @functools.cached_property
    def cases(self) -> dict[str, Case]:
        """By id, smallest first."""
        specs = [replace(spec, kv_format=None) if self._is_format else spec for spec in self.specs if spec]
        cases = [case for spec in specs for case in cases_for(self._variant.kind, spec)]
        return {
            case.id: case for case in sorted(cases, key=lambda each: each.cost().bytes + each.cost().flops)
        }

    def refusal(self) -> str | None:
        """Why the variant cannot serve the model."""
        return next(filter(None, (refusal(self._variant, self._device, spec) for spec in self.specs)), None)

    def start(self) -> str:
        """Loads the model, and returns how it runs."""
        self._run = WatchedRun(self.options, self._registry, self._operation, self._setup.tokens)
        tokens = "tokens of text" if self._setup.is_text else "random tokens (it has no tokenizer.json)"
        dummy = ", with random weights" * (self.options.load_format == "dummy")
        return f"{len(self._setup.tokens):,} {tokens}, in {self.options.dtype} on {self._device.name}{dummy}"

    def step(self) -> RealCalls | None:
        """The record, once the run has ended."""
        assert self._run
        if self._run.step():
            return None
        calls, self._run = self._run.calls, None
        gc.collect()  # the engine and its watcher refer to each other, and the next engine needs the memory
        return calls

    def quality(self) -> Quality | None:
        """None if there is no text to score."""
        setup = self._setup
        if not setup.is_text or len(setup.tokens) < 2:
            return None
        return measure_quality(self.options, self._registry, setup.tokens, setup.prefill)[0]


_setup = functools.cache(ModelSetup)
