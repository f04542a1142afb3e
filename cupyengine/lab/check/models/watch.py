"""Runs a model with a variant in it, and holds each of that variant's calls to the reference."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any

from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import Array, Device
from cupyengine.engine.build import load
from cupyengine.errors import CannotRunHere, InputError
from cupyengine.lab.check.messages import CallFailure, LayerErrors, RealCalls
from cupyengine.lab.check.models.frozen import Freezer
from cupyengine.lab.check.models.recorded import RecordedCall
from cupyengine.lab.check.models.setup import GENERATED, substituting
from cupyengine.lab.check.user_code import explain
from cupyengine.lab.compare import Mismatch
from cupyengine.models.decoder import Layer
from cupyengine.models.workspace import ForwardContext
from cupyengine.ops.cases.base import describe
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from cupyengine.variant import Limits

BEFORE, AFTER = "before the layers", "after the layers"

# Two samples fork, which copies a block. The sampler's filters and log-probabilities are all in use.
_SAMPLING = SamplingParams(
    temperature=0.8, top_k=50, top_p=0.9, seed=0, logprobs=5, max_tokens=GENERATED, ignore_eos=True
)


class _Stopped(Exception):
    """The variant raised, and the engine cannot go on."""


@dataclass(frozen=True)
class _NamedLayer:
    """Tells the run which layer its calls belong to."""

    run: "WatchedRun"
    place: str
    layer: Layer

    def forward(self, context: ForwardContext, hidden: Array) -> None:
        self.run.place = self.place
        self.layer.forward(context, hidden)
        self.run.place = AFTER


class WatchedRun:
    """
    Owns an engine that continues a text, and `calls`, the record of the variant's errors in it. A short
    prompt goes first, so that the text is prefilled beside a sequence that decodes.
    """

    def __init__(self, options: Options, registry: Registry, variant: type[Any], tokens: list[int]) -> None:
        self.calls = RealCalls()
        self.place = BEFORE
        self._options, self._registry, self._variant = options, registry, variant
        self._built: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        eager = options.model_copy(update={"enforce_eager": True})  # a graph cannot stop at each call
        loaded = load(eager, registry=self._watching())
        self._engine, self._runner, model = loaded.engine, loaded.runner, loaded.runner.model
        model.layers = [_NamedLayer(self, f"layer {at}", each) for at, each in enumerate(model.layers)]
        self._requests = [
            self._engine.prepare(tokens[: len(tokens) // 8 + 1], _SAMPLING),
            self._engine.prepare(tokens, _SAMPLING.model_copy(update={"n": 2})),
        ]
        for request in self._requests:
            self._engine.submit(request)

    def step(self) -> bool:
        """Whether there is more to do."""
        self.place = BEFORE
        try:
            self._engine.step()
        except _Stopped:
            return False
        if errors := [request.error for request in self._requests if request.error]:
            if self.calls.failure:
                return False
            raise InputError(f"{errors[0]}; the calls of the variant under test were within their bounds")
        return self._engine.busy

    def _watching(self) -> Registry:
        variant = self._variant
        signature = inspect.signature(KINDS[variant.kind].contract.run)  # type: ignore[attr-defined]

        @functools.wraps(variant.__init__)  # which names its options
        def build(operation: Any, *arguments: Any, **options: Any) -> None:
            self._built[id(operation)] = arguments, options
            variant.__init__(operation, *arguments, **options)

        def run(operation: Any, *arguments: Any, **keywords: Any) -> None:
            bound = signature.bind(operation, *arguments, **keywords)
            bound.apply_defaults()
            given = {name: value for name, value in bound.arguments.items() if name != "self"}
            self._call(operation, given, lambda: variant.run(operation, *arguments, **keywords))

        return substituting(self._registry, variant, __init__=build, run=run)

    def _call(self, operation: Any, given: dict[str, Any], run: Any) -> None:
        (device, *built), options = self._built[id(operation)]
        call, live = self._record(device, built, options, given)
        for plane in getattr(operation, "block_planes", ()):  # its own memory, to do with as it likes
            del live[f"batch.layer.planes.{plane}"]
        batch = given.get("batch", self._runner.batch)
        phase = "decode" if batch.decode_only else "prefill"
        errors = self.calls.layers.setdefault(self.place, LayerErrors())
        errors.calls += 1
        try:
            run()
        except CannotRunHere:
            raise
        except Exception as error:
            self._fail(call, phase, explain(error))
            raise _Stopped from None
        try:
            error_size = call.judge(self._variant, {name: device.to_host(live[name]) for name in live})
        except Mismatch as mismatch:
            error_size = mismatch.error
            self._fail(call, phase, str(mismatch))
            for name, array in live.items():  # so that later layers are judged on sound inputs
                device.write(array, call.expected[name])
        errors.worst[phase] = max(errors.worst.get(phase, 0), error_size)

    def _record(
        self, device: Device, built: list[Any], options: dict[str, Any], given: dict[str, Any]
    ) -> tuple[RecordedCall, dict[str, Array]]:
        """Also returns the arrays of `run` on the device."""
        limits = next((each for each in built if isinstance(each, Limits)), Limits())
        freezer = Freezer(device, limits, self._options.wanted)
        operands, live = freezer.freeze_all(given), dict(freezer.live)
        constants = freezer.freeze(built, "constructor")["tuple"]
        kind, name = self._variant.kind, self._variant.name
        return RecordedCall(self._registry, kind, name, options, constants, operands, freezer.arrays), live

    def _fail(self, call: RecordedCall, phase: str, problem: str) -> None:
        self.calls.layers[self.place].failed += 1
        if self.calls.failure:
            return
        where = f"{self.place}, {phase}, step {self._engine.stats.kv_usage.steps}"
        failure = self.calls.failure = CallFailure(where, describe(call.spec), problem)
        try:
            failure.saved = str(call.save(f"{call.name}-{self.place.replace(' ', '-')}"))
        except OSError as error:
            failure.problem += f"\nThe call could not be saved in the current folder: {error.strerror}"
