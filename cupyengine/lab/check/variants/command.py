"""The command's half of checking variants: it drives a worker, and prints a verdict for each."""

import enum
import textwrap
from collections import Counter
from dataclasses import replace

from cupyengine.device.base import FrontEnds
from cupyengine.errors import InputError
from cupyengine.io.terminal import say
from cupyengine.lab.check.messages import Check, CheckedVariant, CheckOutcome, PluginCheck, patience
from cupyengine.lab.check.models.command import ModelOutcome, check_in_model
from cupyengine.lab.check.models.setup import ModelSetup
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


def check_variants(job: PluginCheck) -> bool:
    """Whether nothing failed. Raises InputError if nothing could be checked."""
    if job.model is not None:
        ModelSetup(job)  # here, a download has no time limit and shows its progress
    with Worker() as worker:
        subjects = list_variants(worker, job)
        if any(subject.kind in CASES for subject in subjects):
            say(f"Kernels run on {', then on '.join(worker.call(None, ask, job, Checker.devices))}.")
        broken = {} if job.files or job.only else worker.call(None, ask, job, Checker.broken)
        front_ends = FrontEnds()
        results = [_check_variant(worker, job, subject, front_ends) for subject in subjects]
    verdicts = Counter(verdict for verdict, _ in results)
    for origin, why in broken.items():
        say(f"\nFAIL {origin} did not load: {why}")
        verdicts[Verdict.FAIL] += 1
    if front_ends:
        say(f"\nFront end: {front_ends}.")
    if verdicts.total() > 1:
        say("\n" + ", ".join(f"{verdicts[each]} {each.value}" for each in Verdict if verdicts[each]))
    if set(verdicts) == {Verdict.SKIP}:
        raise InputError("no case could run here, for the reasons given, so nothing was checked")
    if verdicts[Verdict.FAIL]:
        return False
    if any(subject.in_model for subject in subjects) and not any(in_model for _, in_model in results):
        raise InputError(f"no variant could run in {job.model}, for the reasons given")
    return True


def _check_variant(
    worker: Worker, job: PluginCheck, subject: CheckedVariant, front_ends: FrontEnds
) -> tuple[Verdict, bool]:
    """Also returns whether the variant ran in the job's model, and adds to `front_ends`."""
    outcomes: dict[Check, CheckOutcome] = {}
    printed = ""
    for check in subject.checks:
        outcome = outcomes[check] = run_check(worker, job, check)
        front_ends.add(outcome.front_ends)
        output = worker.take_output()
        printed = printed or output
        if outcome.failure:
            return _fail(job, subject, check, outcome.failure, output), False

    ran = [outcome for outcome in outcomes.values() if outcome.ran]
    costed = [check for check, each in outcomes.items() if (each.errors or each.needs_gpu) and not job.case]
    lines: list[str]
    failure: tuple[Check, str] | None
    try:
        lines, failure = worker.call(patience(job.timeout), ask, job, Checker.cost, costed)
    except (Lost, InputError) as error:
        lines, failure = [f"No counts: {error}"], None
    worker.take_output()
    if failure:
        return _fail(job, subject, failure[0], failure[1], ""), False

    runs_here = ran or not any(outcome.needs_gpu for outcome in outcomes.values())
    model = check_in_model(worker, job, subject) if job.model and runs_here else ModelOutcome()
    if shaped := sum(outcome.ran for check, outcome in outcomes.items() if check.case in subject.shaped):
        model.lines.insert(0, f"Cases in the shapes of {job.model}: {shaped}")
    if model.failed:
        return _fail_in_model(worker, subject, model, len(ran)), True

    verdict = Verdict.APPROXIMATE if subject.approximate else Verdict.PASS
    verdict = verdict if ran or model.ran else Verdict.SKIP
    say(f"\n{verdict.name} {_title(subject)}: {_summary(ran)}")
    for why, count in Counter(why for each in outcomes.values() for why in each.skips).items():
        say(f"{count} skipped: {why}", 2)
    if verdict is Verdict.APPROXIMATE and not job.model:
        say("perplexity: add --model, with a folder or a hub name, to see how it changes", 2)
    if printed:
        say(f"The first case that printed anything printed:\n{textwrap.indent(printed, '  ')}", 2)
    for line in (*lines, *model.lines):
        say(line, 2)
    return verdict, model.ran


def _title(subject: CheckedVariant) -> str:
    return f"{subject.kind}/{subject.name} ({subject.origin})"


def _fail(job: PluginCheck, subject: CheckedVariant, check: Check, failure: str, output: str) -> Verdict:
    say(f"\nFAIL {_title(subject)}")
    say(f"Saved case: {job.case}" if job.case else f"Smallest failing case: {check.case}", 2)
    say(failure, 2)
    if output:
        say(f"It printed:\n{textwrap.indent(output, '  ')}", 2)
    needed = job if check.case in subject.shaped else replace(job, model=None, sets=())
    say(f"Repeat it with: {needed.repeat(check)}", 2)
    return Verdict.FAIL


def _fail_in_model(worker: Worker, subject: CheckedVariant, model: ModelOutcome, cases: int) -> Verdict:
    """The saved call runs once more by itself, where the sanitizer may name the cause."""
    worker.close()  # its memory may be damaged
    say(f"\nFAIL {_title(subject)}: in the model, after passing {cases} case{'s' * (cases != 1)}")
    say("\n".join(model.lines), 2)
    if model.saved:
        job, check = model.saved
        alone = run_check(worker, job, check)
        if alone.ran and not alone.failure:
            say("By itself that call passes, so the fault depends on the calls before it.", 2)
        elif alone.failure and alone.failure not in model.lines:
            say(f"By itself: {alone.failure}", 2)
        say(f"Repeat it with: {job.repeat(check)}", 2)
    worker.take_output()
    return Verdict.FAIL


def _summary(ran: list[CheckOutcome]) -> str:
    if calls := sum(outcome.calls for outcome in ran):
        return f"{calls:,} random calls"
    worst: dict[str, float] = {}
    for dtype, error in (pair for outcome in ran for pair in outcome.errors.items()):
        worst[dtype] = max(worst.get(dtype, 0), error)
    errors = ", ".join(f"{error:.1e} in {dtype}" for dtype, error in sorted(worst.items()))
    return f"{len(ran)} case{'s' * (len(ran) != 1)}" + (f"; worst relative error {errors}" if ran else "")
