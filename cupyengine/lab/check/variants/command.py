"""The command's half of checking variants: it drives a worker, and prints a verdict for each."""

import enum
import textwrap
from collections import Counter
from typing import Any

from cupyengine.errors import InputError
from cupyengine.io.terminal import say
from cupyengine.lab.check.messages import Check, CheckedVariant, CheckOutcome, PluginCheck, patience
from cupyengine.lab.check.variants.checker import Checker, ask
from cupyengine.lab.check.worker import Lost, Worker
from cupyengine.registry.kinds import CASES


class Verdict(enum.Enum):
    PASS = "passed"
    APPROXIMATE = "approximate"
    FAIL = "failed"
    SKIP = "not checked"


def list_variants(worker: Worker, job: PluginCheck) -> list[CheckedVariant]:
    try:
        subjects: list[CheckedVariant] = worker.call(patience(job.timeout), ask, job, Checker.subjects)
    except Lost as lost:
        raise InputError(f"{', '.join(job.files) or 'a plugin'} failed to import: {lost}") from None
    return subjects


def run_check(worker: Worker, job: PluginCheck, check: Check) -> CheckOutcome:
    try:
        outcome: CheckOutcome = worker.call(patience(job.timeout), ask, job, Checker.run, check)
    except Lost as lost:
        outcome = CheckOutcome(str(lost))
    if outcome.failure:
        worker.close()  # its memory may be damaged
    return outcome


def check_variants(job: PluginCheck, model: str | None) -> bool:
    """Whether nothing failed. Raises InputError if nothing could be checked."""
    with Worker() as worker:
        subjects = list_variants(worker, job)
        if any(subject.kind in CASES for subject in subjects):
            say(f"Kernels run on {', then on '.join(worker.call(None, ask, job, Checker.devices))}.")
        broken = {} if job.files or job.only else worker.call(None, ask, job, Checker.broken)
        verdicts = Counter(_check_variant(worker, job, subject, model) for subject in subjects)
    for origin, why in broken.items():
        say(f"\nFAIL {origin} did not load: {why}")
        verdicts[Verdict.FAIL] += 1
    if verdicts.total() > 1:
        say("\n" + ", ".join(f"{verdicts[each]} {each.value}" for each in Verdict if verdicts[each]))
    if set(verdicts) == {Verdict.SKIP}:
        raise InputError("no case could run here, for the reasons given, so nothing was checked")
    return not verdicts[Verdict.FAIL]


def _check_variant(worker: Worker, job: PluginCheck, subject: CheckedVariant, model: str | None) -> Verdict:
    title = f"{subject.kind}/{subject.name} ({subject.origin})"
    outcomes: dict[Check, CheckOutcome] = {}
    printed = ""
    for check in subject.checks:
        outcome = outcomes[check] = run_check(worker, job, check)
        output = worker.take_output()
        printed = printed or output
        if outcome.failure:
            return _fail(job, title, check, outcome.failure, output)

    ran = [outcome for outcome in outcomes.values() if outcome.ran]
    costed = [check for check, each in outcomes.items() if each.errors or each.needs_gpu]
    lines: list[str]
    failure: tuple[Check, str] | None
    try:
        lines, failure = worker.call(patience(job.timeout), ask, job, Checker.cost, costed)
    except (Lost, InputError) as error:
        lines, failure = [f"No counts: {error}"], None
    worker.take_output()
    if failure:
        return _fail(job, title, failure[0], failure[1], "")

    verdict = Verdict.SKIP if not ran else Verdict.APPROXIMATE if subject.approximate else Verdict.PASS
    say(f"\n{verdict.name} {title}: {_summary(ran)}")
    for why, count in Counter(why for each in outcomes.values() for why in each.skips).items():
        say(f"{count} skipped: {why}", 2)
    if verdict is Verdict.APPROXIMATE:
        say(_perplexity(worker, job, subject, model), 2)
    if printed:
        say(f"The first case that printed anything printed:\n{textwrap.indent(printed, '  ')}", 2)
    for line in lines:
        say(line, 2)
    return verdict


def _fail(job: PluginCheck, title: str, check: Check, failure: str, output: str) -> Verdict:
    say(f"\nFAIL {title}")
    say(f"Smallest failing case: {check.case}\n{failure}", 2)
    if output:
        say(f"It printed:\n{textwrap.indent(output, '  ')}", 2)
    say(f"Repeat it with: {job.repeat(check)}", 2)
    return Verdict.FAIL


def _summary(ran: list[CheckOutcome]) -> str:
    if calls := sum(outcome.calls for outcome in ran):
        return f"{calls:,} random calls"
    worst: dict[str, float] = {}
    for dtype, error in (pair for outcome in ran for pair in outcome.errors.items()):
        worst[dtype] = max(worst.get(dtype, 0), error)
    errors = ", ".join(f"{error:.1e} in {dtype}" for dtype, error in sorted(worst.items()))
    return f"{len(ran)} case{'s' * (len(ran) != 1)}" + (f"; worst relative error {errors}" if ran else "")


def _perplexity(worker: Worker, job: PluginCheck, subject: CheckedVariant, model: str | None) -> str:
    if not model:
        return "perplexity: add --model, with a folder or a hub name, to see how it changes"
    from cupyengine.lab.check.variants.perplexity import perplexity_line

    arguments: tuple[Any, ...] = (job, subject.kind, subject.name, model)
    try:
        return worker.call(None, perplexity_line, *arguments)
    except Lost as lost:
        raise InputError(f"{subject.kind}/{subject.name} failed in {model}: {lost}") from None
