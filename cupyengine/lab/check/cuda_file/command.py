"""The command's half of checking a stand-alone `.cu` file, by its `main()` or by its `solve()`."""

import textwrap

from cupyengine.io.terminal import say
from cupyengine.lab.check.cuda_file import checker
from cupyengine.lab.check.messages import FileCheck, patience
from cupyengine.lab.check.worker import Lost, Worker


def check_file(job: FileCheck) -> bool:
    """Whether it passed. Raises InputError if it cannot be run here."""
    summary, lines, seconds = "", list[str](), patience(job.timeout)
    with Worker() as worker:
        case = None
        try:
            result = worker.call(seconds, checker.prepare, job)
            if not result.failure and job.drives_solve:
                cases, worst = worker.call(seconds, checker.case_names, job), 0.0
                for index, case in enumerate(cases):  # noqa: B007
                    worker.take_output()
                    if (result := worker.call(seconds, checker.run_case, job, index)).failure:
                        break
                    worst = max(worst, result.error)
                summary = f"{len(cases)} cases agree with the reference; worst relative error {worst:.1e}"
            elif not result.failure:
                result = worker.call(seconds, checker.run_main, job)
                summary = "main() returned 0"
            lines = [] if result.failure else worker.call(seconds, checker.cost, job)
        except Lost as lost:
            result = checker.FileResult(str(lost))
    printed = worker.take_output()

    if printed and (result.failure or not job.drives_solve):
        say(f"{job.path.name} printed (any time in it is the CPU device's, and says nothing of a GPU):")
        say(textwrap.indent(printed, "  ") + "\n")
    if result.failure:
        say(f"FAIL {job.path.name}")
        say((f"Smallest failing case: {case}\n" if case else "") + result.failure, 2)
        return False
    say(f"PASS {job.path.name}: {summary}, and the sanitizer found nothing")
    for line in lines:
        say(line, 2)
    return True
