"""The parts that ask whether the results are right: the tests, dependent launch, and compute-sanitizer."""

import ast
import functools
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.gpu_report.processes import NOTHING_SELECTED, PYTEST, ROOT, WORKERS, Done
from scripts.gpu_report.report import FAILED, NOT_RUN, OK, Report

VARIANTS = "tests/ops/test_variants.py"
FOLDERS = {"device": "PTX and launcher", "engine": "graphs", "models": "tiny models", "ops": "kernels"}
"""The title of each folder's tests, in the order in which they run."""
SANITIZER_TOOLS = {"memcheck": 1, "racecheck": 4, "synccheck": 4}
"""The slower tools take every fourth case."""


def device_tests() -> dict[str, list[str]]:
    """By title, the files in which a test or a fixture takes the `device` fixture."""
    found: dict[str, list[str]] = {title: [] for title in FOLDERS.values()}
    for path in sorted((ROOT / "tests").rglob("test_*.py")):
        file = path.relative_to(ROOT)
        if "fixtures" not in file.parts and any(map(_takes_device, ast.walk(ast.parse(path.read_bytes())))):
            found.setdefault(FOLDERS.get(file.parts[1], "other tests"), []).append(str(file))
    return found


def run_tests(report: Report, end_s: float) -> None:
    parts = {title: [*PYTEST, "--tb=short", *files] for title, files in device_tests().items()}
    _share_out(report, parts, "tests.log", end_s)


def compare_dependent_launch(report: Report, end_s: float) -> None:
    """Kernels overlap only on a card, and most at a real model's sizes. That must change no result."""
    title, (batch, steps) = "dependent launch", (2, 4) if report.rehearsal else (24, 64)
    work = {
        "max_num_seqs": batch,  # so the last prompt runs alone
        "prompts": [{"prompt_token_ids": list(range(1, 2 + 5 * at))} for at in range(batch + 1)],
        "sampling": {"top_p": 0.9, "seed": 0, "logprobs": 1, "max_tokens": steps, "ignore_eos": True},
    }
    outputs = []
    for on in (True, False):
        rows = report.scratch / f"dependent_launch_{on}.jsonl"
        command = report.run_command(rows.stem, work | {"dependent_launch": on})
        done = report.processes.run([*command, f"--output={rows}"], report.processes.left(end_s))
        report.log("tests.log", title, [done])
        if done.status and (lacking := re.search(r"dependent_launch: (it needs .*)", done.output)):
            report.note(title, NOT_RUN, lacking[1])
            return
        if done.status != 0:
            report.judge_command(title, done, "")
            return
        outputs.append(rows.read_text())
    same = outputs[0] == outputs[1]
    verdict = "are the same as" if same else "differ from those"
    report.note(title, OK if same else FAILED, f"tokens and log-probabilities {verdict} without it")


def run_sanitizer(report: Report, end_s: float) -> None:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if report.rehearsal or not program:
        why = "it needs a GPU" if program else "it is not on PATH; it comes with the CUDA toolkit"
        report.note("compute-sanitizer", NOT_RUN, why)
        return
    options = ["--error-exitcode", "86", "--report-api-errors", "no"]
    parts = {
        tool: [program, "--tool", tool, *options, *PYTEST, "--tb=line", f"--report-cases={step}", VARIANTS]
        for tool, step in SANITIZER_TOOLS.items()
    }
    _share_out(report, parts, "sanitizer.log", end_s)


def _takes_device(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.FunctionDef)
        and bool(node.name.startswith("test_") or node.decorator_list)
        and any(argument.arg == "device" for argument in node.args.args)
        and not any("'device'" in ast.unparse(each) for each in node.decorator_list)  # a plain parameter
    )


def _share_out(report: Report, parts: Mapping[str, Sequence[str]], log: str, end_s: float) -> None:
    """Each part has as many workers as there are cores, and gets one verdict."""

    def work(command: Sequence[str], claims: Path) -> list[Done]:
        """A new process follows one that a test has ended, for as long as that leads somewhere."""
        options = ["-vv", "-p", "scripts.gpu_report.worker", f"--report-device={report.device}"]
        runs: list[Done] = []
        while True:
            claimed = len(list(claims.iterdir()))
            done = report.processes.run_beside([*command, *options, f"--report-claims={claims}"], end_s)
            runs.append(done)
            ended_early = done.status not in (None, 0, 1, NOTHING_SELECTED)
            if not ended_early or len(list(claims.iterdir())) == claimed:
                return runs

    jobs = []
    for command in parts.values():
        claims = Path(tempfile.mkdtemp(dir=report.scratch))
        jobs += [functools.partial(work, command, claims)] * WORKERS
    runs: list[Done] = []
    for number, more in enumerate(report.processes.together(jobs)):
        runs += more
        if number % WORKERS == WORKERS - 1:
            report.judge(list(parts)[number // WORKERS], log, runs)
            runs = []
