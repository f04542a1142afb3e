"""The parts of the report, in the order in which they run."""

import importlib.util
import itertools
import json
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from scripts.gpu_report.processes import NOTHING_SELECTED, ROOT
from scripts.gpu_report.report import CUT_SHORT, FAILED, NOT_RUN, OK, Report

WHEELS = ROOT / ".whl"
"""Wheels for what the machine lacks. They go into a temporary folder, and only if they are needed."""

TESTS_END_S, SANITIZER_END_S, TIMING_END_S, END_S = 100, 140, 440, 465
"""From the start. The CPU device is given longer."""

NEEDED = ["hypothesis", "jinja2", "ml_dtypes", "numpy", "pluggy", "pydantic", "pytest", "pytest_benchmark"]
NEEDED += ["rich", "safetensors", "tokenizers", "typer", "yaml"]
"""The parts below use none of the package's other dependencies."""

VARIANTS = "tests/ops/test_variants.py"
TESTS = {
    "PTX wrappers": ["tests/device/test_ptx.py"],
    "launcher": ["tests/device/test_launcher.py"],
    "kernels": ["tests/ops"],
    "tiny models": ["tests/models"],
}
# By title: a suite, which of its benchmarks, and the most seconds for them. What matters most comes first.
TIMINGS = {
    "decode": ("decode", "", 60),
    "batch 1": ("batch1", "not transformers", 45),
    "prefill": ("prefill", "", 40),
    "throughput": ("throughput", "not transformers and not 3.1-8b", 45),
    "start-up": ("startup", "", 25),
    "linear": ("linear", "", 35),
    "conv1d": ("conv1d", "", 45),
    "conv": ("conv", "", 25),
    "host step": ("host_step", "", 25),
    "sampling": ("sampling", "", 15),
    "transformers": ("throughput", "transformers and (3.2-1b or tiny) and not shared", 90),
    "8B throughput": ("throughput", "not transformers and 3.1-8b", 45),
}
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--color=no"]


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
    runs = report.processes.run_together(commands, TESTS_END_S)
    report.log("machine.txt", "machine", runs)
    opened, lines = runs[0].status == 0, runs[0].output.strip().splitlines() or ["no answer"]
    report.note("set-up", OK if opened else FAILED, lines[0 if opened else -1])
    return opened


def collect(report: Report) -> dict[str, list[str]]:
    """The ids of each part's tests on this device."""
    commands = [[*PYTEST, *paths, "--collect-only", "-k", report.device] for paths in TESTS.values()]
    found = {}
    for title, done in zip(TESTS, report.processes.run_together(commands, TESTS_END_S), strict=True):
        found[title] = re.findall(r"^tests/\S+::.+$", done.output, re.MULTILINE)
        if done.status != 0:
            report.judge(f"{title} (collection)", "tests.log", [done])
    return found


def batches(tests: Sequence[str], size: int) -> list[list[str]]:
    """A fault spoils a process's CUDA context, so no two files or variants share one."""

    def owner(test: str) -> list[str]:
        file, _, name = test.partition("::")
        return name.split("-")[1:3] if file == VARIANTS and "-reference-" not in name else [file]

    groups = [list(group) for _, group in itertools.groupby(sorted(tests, key=owner), owner)]
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def run_and_judge(report: Report, parts: dict[str, list[list[str]]], log: str, end_s: float) -> None:
    """The commands of all the parts run together, and each part gets one verdict."""
    runs = iter(report.processes.run_together(list(itertools.chain(*parts.values())), end_s))
    for title, commands in parts.items():
        report.judge(title, log, list(itertools.islice(runs, len(commands))))


def run_tests(report: Report, found: dict[str, list[str]]) -> None:
    size = 200 if report.rehearsal else 24  # a GPU machine has the cores to compile many kernels at once
    parts = {
        title: [[*PYTEST, "--tb=short", *batch] for batch in batches(found[title], size)] for title in found
    }
    run_and_judge(report, parts, "tests.log", TESTS_END_S)


def run_sanitizer(report: Report, tests: Sequence[str], program: str) -> None:
    """The slower tools take a share of the cases. cuBLAS is not ours to check."""
    ours = [
        test for test in tests if test.startswith(VARIANTS) and not re.search("-(reference|library)-", test)
    ]
    parts = {}
    for tool, cases, processes in (
        ("memcheck", ours, 8),
        ("racecheck", ours[::4], 6),
        ("synccheck", ours[1::4], 2),
    ):
        sanitizer = [program, "--tool", tool, "--error-exitcode", "86", "--report-api-errors", "no"]
        shares = (cases[at::processes] for at in range(min(processes, len(cases))))
        parts[tool] = [[*sanitizer, *PYTEST, "--tb=line", *share] for share in shares]
    run_and_judge(report, parts, "sanitizer.log", SANITIZER_END_S)


def run_timings(report: Report) -> None:
    """One at a time, with nothing else on the machine."""
    for name, (suite, which, most_s) in TIMINGS.items():
        title, saved = f"time {name}", report.scratch / f"{name}.json"
        options = [f"--bench-config={suite}", f"--bench-device={report.device}", f"--benchmark-json={saved}"]
        command = [*PYTEST, "benchmarks", *options, "--benchmark-max-time=0.5", "--benchmark-quiet"]
        limit_s = min(most_s * report.processes.slowdown, report.processes.left(TIMING_END_S))
        done = report.processes.run([*command, "-k", which], limit_s)
        if done.status == NOTHING_SELECTED:
            report.note(title, NOT_RUN, "it is not installed, or not among this device's sizes")
            continue
        report.judge(title, "benchmarks.log", [done])
        merge(saved, report.folder / "benchmarks.json")


def merge(part: Path, whole: Path) -> None:
    try:
        run = json.loads(part.read_text())
    except (OSError, ValueError):  # it timed nothing, or was killed as it wrote; its verdict says so
        return
    if whole.exists():
        earlier = json.loads(whole.read_text())
        run["benchmarks"][:0] = earlier["benchmarks"]
        run["cupyengine"]["untimed"][:0] = earlier["cupyengine"]["untimed"]
    whole.write_text(json.dumps(run, indent=1))


def make_page(report: Report) -> None:
    saved, page = report.folder / "benchmarks.json", report.folder / "report.html"
    done = report.processes.run(
        [sys.executable, "-m", "cupyengine", "report", str(saved), f"--output={page}"],
        report.processes.left(END_S),
    )
    verdict = OK if done.status == 0 else CUT_SHORT if done.status is None else FAILED
    report.note("page", verdict, page.name if verdict == OK else done.output.strip()[-300:])


def run_all(report: Report) -> None:
    if not set_up(report):
        return
    found = collect(report)
    run_tests(report, found)
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if report.rehearsal:
        report.note("compute-sanitizer", NOT_RUN, "it needs a GPU")
    elif program:
        run_sanitizer(report, found["kernels"], program)
    else:
        report.note("compute-sanitizer", FAILED, "it is not on PATH; it comes with the CUDA toolkit")
    run_timings(report)
    make_page(report)
