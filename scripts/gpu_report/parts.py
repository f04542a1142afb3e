"""The parts of the report, in the order in which they run."""

import functools
import importlib.util
import json
import sys

from scripts.gpu_report import checks, timings
from scripts.gpu_report.processes import PYTEST, ROOT, Done
from scripts.gpu_report.report import FAILED, NOT_RUN, OK, Report

WHEELS = ROOT / ".whl"
"""Wheels for what the machine lacks. They go into a temporary folder, and only if they are needed."""

TOKENS_END_S, HEADLINES_END_S, TESTS_END_S, DEPENDENT_END_S = 45, 120, 200, 245
TIMING_END_S, PROFILE_END_S, SANITIZER_END_S, END_S = 460, 475, 515, 530
"""From the start, in a report of 9 minutes. A longer one stretches them all."""

NEEDED = ["jinja2", "ml_dtypes", "numpy", "pluggy", "pydantic", "pytest", "pytest_benchmark", "rich"]
NEEDED += ["safetensors", "tokenizers", "tree_sitter", "tree_sitter_cuda", "typer", "yaml"]
"""The parts below use none of the package's other dependencies."""

DEFAULTS = "tests/models/test_default_variants.py"


def set_up(report: Report) -> bool:
    missing = [name for name in NEEDED if not importlib.util.find_spec(name)]
    if missing and (wheels := sorted(map(str, WHEELS.glob("*.whl")))):
        site = report.scratch / "site"
        install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
        report.log(
            "machine.txt", "wheels", [report.processes.run([*install, f"--target={site}", *wheels], 60)]
        )
        report.processes.search(site)
        missing = [name for name in missing if not (site / name).exists()]
    if missing:
        report.note(
            "set-up", FAILED, f"{', '.join(missing)} not found; install, or put wheels in {WHEELS.name}/"
        )
        return False
    commands = [[sys.executable, "-m", "cupyengine", "plugins", "--device", report.device]]
    commands += [[sys.executable, "-m", "pip", "list", "--disable-pip-version-check"], ["nvidia-smi"]]
    runs = _run_together(report, commands)
    report.log("machine.txt", "machine", runs)
    opened, lines = runs[0].status == 0, runs[0].output.strip().splitlines() or ["no answer"]
    if "(stand-in" in runs[0].output:
        report.rehearse("through CuPy on the stand-in driver")
    report.note("set-up", OK if opened else FAILED, lines[0 if opened else -1])
    return opened


def first_tokens(report: Report) -> None:
    """On the variants that `auto` chooses: a tiny model against transformers, and the demo if it is here."""
    rows = report.scratch / "answers.jsonl"
    tiny = [*PYTEST, "--tb=short", DEFAULTS, "-k", f"on_each_device and {report.device}"]
    demo = [sys.executable, "-m", "cupyengine", "run", "quickstart", f"--output={rows}"]
    # Both use the card at once, so the demo may not take all of its memory.
    demo += [f"--set=device={report.device}", "--set=num_blocks=256"]
    tested, answered = _run_together(report, [tiny, demo])
    report.judge("a tiny model's tokens", "tests.log", [tested])
    report.log("tests.log", title := "SmolLM2's tokens", [answered])
    if answered.status == 0:
        text = json.loads(rows.read_text().splitlines()[0])["outputs"][0]["text"]
        report.note(title, OK if "Paris" in text else FAILED, repr(text))
    elif "the hub did not supply it" in answered.output:
        report.note(title, NOT_RUN, "the model is not on this machine; `make demo` fetches it")
    else:
        report.judge_command(title, answered, "")


def run_all(report: Report) -> None:
    if not set_up(report):
        return
    first_tokens(report)
    timings.run_timings(report, timings.HEADLINES, HEADLINES_END_S)
    checks.run_tests(report, TESTS_END_S)
    checks.compare_dependent_launch(report, DEPENDENT_END_S)
    timings.run_timings(report, timings.TIMINGS, TIMING_END_S)
    timings.take_profile(report, PROFILE_END_S)
    checks.run_sanitizer(report, SANITIZER_END_S)
    timings.make_page(report, END_S)


def _run_together(report: Report, commands: list[list[str]]) -> list[Done]:
    jobs = [functools.partial(report.processes.run_beside, command, TOKENS_END_S) for command in commands]
    return list(report.processes.together(jobs))
