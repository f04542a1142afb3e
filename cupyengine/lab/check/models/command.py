"""The command's half of `--model`: it drives a model's run in the worker, and formats what was found."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from cupyengine.lab.check.messages import SAVED, Check, CheckedVariant, PluginCheck, RealCalls, patience
from cupyengine.lab.check.models.checker import ModelChecker
from cupyengine.lab.check.variants.checker import Checker, ask
from cupyengine.lab.check.worker import Lost, Worker
from cupyengine.lab.evaluate.perplexity import Quality
from cupyengine.registry.kinds import KINDS

_PHASES = ("prefill", "decode")


@dataclass
class ModelOutcome:
    lines: list[str] = field(default_factory=list)
    failed: bool = False
    saved: tuple[PluginCheck, Check] | None = None
    """What repeats the call that failed."""
    ran: bool = False


def check_in_model(worker: Worker, job: PluginCheck, subject: CheckedVariant) -> ModelOutcome:
    def call(seconds: float | None, method: Callable[[ModelChecker], Any]) -> Any:
        return worker.call(seconds, ask, job, Checker.in_model, subject.kind, subject.name, method)

    unchecked = f"Not checked in {job.model}:"
    if not subject.in_model:
        hint = "it is not an operation; `cupyengine eval` shows what it does to a model"
        why = f"the model has no {subject.kind} operation" if KINDS[subject.kind].reference else hint
        return ModelOutcome([f"{unchecked} {why}."])
    try:
        if why := call(None, ModelChecker.refusal):
            return ModelOutcome([f"{unchecked} {why}."])
        how = call(None, ModelChecker.start)
        while (calls := call(patience(job.timeout), ModelChecker.step)) is None:
            pass
        if not calls.layers:
            return ModelOutcome([f"{unchecked} the model never called it."])
        lines = [f"Real inputs from {job.model}, on {how}:", *(f"  {row}" for row in _table(calls))]
        if failure := calls.failure:
            lines += [f"First call out of bounds: {failure.where}, with {failure.spec}", failure.problem]
            alone = replace(job, model=None, sets=(), case=failure.saved)
            saved = (alone, Check(subject.kind, subject.name, SAVED)) if failure.saved else None
            return ModelOutcome(lines, failed=True, saved=saved)
        if not subject.approximate:
            lines.append("Every call is within rounding of the reference.")
        if subject.approximate or subject.kind == "kv_format":
            lines.append(_quality(job, call(None, ModelChecker.quality)))
    except Lost as lost:
        return ModelOutcome([f"It failed in {job.model}: {lost}"], failed=True)
    return ModelOutcome(lines, ran=True)


def _table(calls: RealCalls) -> Iterator[str]:
    width = max(map(len, calls.layers))
    yield f"{'':<{width}}  calls" + "".join(f"{phase:>10}" for phase in _PHASES) + "  (worst relative error)"
    for place, errors in calls.layers.items():
        cells = [f"{errors.worst[phase]:.1e}" if phase in errors.worst else "-" for phase in _PHASES]
        failed = f"  {errors.failed} out of bounds" * bool(errors.failed)
        yield f"{place:<{width}}{errors.calls:>7}" + "".join(f"{cell:>10}" for cell in cells) + failed


def _quality(job: PluginCheck, quality: Quality | None) -> str:
    if not quality:
        return "No perplexity: there is no text to score."
    before, after = quality.exact_perplexity, quality.perplexity
    return (
        f"perplexity of {job.model} on {quality.tokens} tokens, {quality.decoded} of them by decode steps: "
        f"{before:.4f} with the default variant, {after:.4f} with this one ({after / before - 1:+.2%})\n"
        f"KL {quality.kl:.3g}, top-1 agreement {quality.top1:.1%}"
    )
