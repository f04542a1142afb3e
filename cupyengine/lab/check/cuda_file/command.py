"""The command's half of checking a stand-alone `.cu` file, by its `main()` or by its `solve()`."""

import dataclasses
import textwrap
from dataclasses import dataclass, field

from cupyengine.device.sanitizer.watch import WHOLE_RUN
from cupyengine.errors import InputError
from cupyengine.io.terminal import say
from cupyengine.lab.check.cuda_file import checker
from cupyengine.lab.check.cuda_file.job import FileCheck, FileResult
from cupyengine.lab.check.cuda_file.progress import LaunchProgress
from cupyengine.lab.check.messages import patience
from cupyengine.lab.check.worker import Lost, Worker


@dataclass
class _Report:
    """Filled in step by step, so that what is known survives a crash."""

    result: FileResult = field(default_factory=FileResult)
    case: str | None = None
    summary: str = ""
    remarks: list[str] = field(default_factory=list)
    cost: list[str] = field(default_factory=list)

    @property
    def ended(self) -> bool:
        return bool(self.result.failure or self.result.unfinished)


def check_file(job: FileCheck) -> bool | None:
    """Whether it passed, or None if its time ran out first. Raises InputError if it cannot be run here."""
    report = _Report()
    with LaunchProgress() as progress, Worker(progress.at_work) as worker:
        try:
            _run(dataclasses.replace(job, progress=progress.path), worker, report)
        except Lost as lost:
            report.result = FileResult(str(lost))
    if (printed := worker.take_output()) and (report.ended or not job.drives_solve):
        say(f"{job.name} printed (any time in it is the CPU device's, and says nothing of a GPU):")
        say(textwrap.indent(printed, "  ") + "\n")

    result = report.result
    if result.wants_arguments:
        raise InputError(
            f"{job.name} seems to want {'more ' * bool(job.arguments)}arguments; give them after `--`, as in "
            f"`cupyengine check {job.name} -- 1024`. As it was run, {result.failure}"
        )
    if result.failure:
        say(f"FAIL {job.name}")
        say((f"Smallest failing case: {report.case}\n" if report.case else "") + result.failure, 2)
    elif result.unfinished:
        limit, case = WHOLE_RUN * job.timeout, f", up to the case {report.case}" if report.case else ""
        say(f"PARTIAL {job.name}: neither a pass nor a failure, as it needs more than {limit:g} s")
        say(f"The sanitizer found nothing so far{case}: {result.unfinished}.", 2)
        say("Use smaller sizes, or allow more time with --timeout.", 2)
    else:
        say(f"PASS {job.name}: {report.summary}, and the sanitizer found nothing")
    remarks = [remark for remark in report.remarks if remark.split(". ")[0] not in (result.failure or "")]
    for line in [*(f"Note: {remark}." for remark in remarks), *report.cost]:
        say(line, 2)
    return None if result.unfinished else not result.failure


def _run(job: FileCheck, worker: Worker, report: _Report) -> None:
    seconds = patience(job.timeout)
    report.result = worker.call(max(seconds, checker.BUILD_SECONDS), checker.prepare, job)
    if report.ended:
        return
    if job.drives_solve:
        cases, worst = worker.call(seconds, checker.case_names, job), 0.0
        for index, report.case in enumerate(cases):
            worker.take_output()
            report.result = worker.call(seconds, checker.run_case, job, index)
            if report.ended:
                break
            worst = max(worst, report.result.error)
        report.summary = f"{len(cases)} cases agree with the reference; worst relative error {worst:.1e}"
    else:
        report.result, report.summary = worker.call(seconds, checker.run_main, job), "main() returned 0"
    report.remarks = worker.call(seconds, checker.remarks, job)
    if not report.ended:
        try:
            report.cost = worker.call(seconds, checker.cost, job)
        except Lost as lost:  # NVRTC's time or crash is not the program's
            report.cost = [f"No counts: {lost}"]
