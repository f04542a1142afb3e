"""Tests and times everything on a GPU in under 8 minutes, and writes it all to one folder.

It needs no network, no virtual environment and no model. Each part runs in processes of its own, so a
kernel that faults or hangs costs only its own results. `--device cpu` rehearses it with no GPU.
"""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".whl"
"""Wheels for what the machine lacks. They go into a temporary folder, and only if they are needed."""

TESTS_END_S, SANITIZER_END_S, TIMING_END_S, END_S = 100, 140, 440, 465
"""From the start. The CPU device is given longer."""
REHEARSAL_SLOWDOWN = 10
GRACE_S = 5
WORKERS = min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else 2, 16)

NEEDED = ("hypothesis", "jinja2", "ml_dtypes", "numpy", "pluggy", "pydantic", "pytest", "pytest_benchmark")
NEEDED += ("rich", "safetensors", "tokenizers", "typer", "yaml")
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
OK, FAILED, CUT_SHORT, NOT_RUN = "ok", "FAILED", "CUT SHORT", "not run"


@dataclass(frozen=True)
class Done:
    command: Sequence[str]
    status: int | None
    """None if it ran out of time."""
    output: str

    def count(self, word: str) -> int:
        """From pytest's last line."""
        lines = re.findall(r"^.* in [0-9.]+s.*$", self.output, re.MULTILINE)
        return sum(map(int, re.findall(rf"(\d+) (?:{word})", lines[-1]))) if lines else 0

    @property
    def failed(self) -> bool:
        """A run that is cut short fails too, if a test or the sanitizer had objected by then."""
        objected = self.count("failed|error") or re.search(
            r"^=+ +(Invalid|Error: Race|Barrier error)", self.output, re.M
        )
        return bool(objected) or self.status not in (0, None, 5)  # 5: pytest selected nothing


class Report:
    def __init__(self, folder: Path, scratch: Path, device: str) -> None:
        self.folder, self.scratch, self.device = folder, scratch, device
        self.rehearsal = device == "cpu"
        self.scale = REHEARSAL_SLOWDOWN if self.rehearsal else 1
        self.environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", "COLUMNS": "160"}
        self.search(ROOT)
        self.rows: list[tuple[str, str, str]] = []
        self.running: set[subprocess.Popen[bytes]] = set()
        self.stopped = False
        self.start = time.monotonic()

    def search(self, folder: Path) -> None:
        paths = (str(folder), self.environment.get("PYTHONPATH"))
        self.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def left(self, end_s: float) -> float:
        return self.start + end_s * self.scale - time.monotonic()

    def run(self, command: Sequence[str], limit_s: float, **variables: str) -> Done:
        """At the limit it is interrupted first, so that pytest reports and saves what it has."""
        if limit_s <= 0 or self.stopped:
            return Done(command, None, "Not started: there was no time left.\n")
        with tempfile.TemporaryFile() as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            try:
                process = subprocess.Popen(
                    command, cwd=ROOT, env=self.environment | variables, process_group=0, **streams
                )
            except OSError as error:
                return Done(command, 127, f"{error}\n")
            self.running.add(process)
            try:
                status: int | None = process.wait(limit_s)
            except subprocess.TimeoutExpired:
                status = None
                for how in (signal.SIGINT, signal.SIGKILL):
                    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                        os.killpg(process.pid, how)
                        process.wait(GRACE_S)
            self.running.discard(process)
            output.seek(0)
            return Done(command, status, output.read().decode(errors="replace"))

    def run_together(self, commands: Sequence[Sequence[str]], end_s: float) -> list[Done]:
        with ThreadPoolExecutor(WORKERS) as pool:
            try:
                return list(
                    pool.map(
                        lambda each: self.run(each, self.left(end_s), OPENBLAS_NUM_THREADS="1"), commands
                    )
                )
            except KeyboardInterrupt:
                self.stop()
                raise

    def stop(self) -> None:
        self.stopped = True
        for process in list(self.running):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def log(self, file: str, title: str, runs: Sequence[Done]) -> None:
        with (self.folder / file).open("a") as log:
            for done in runs:
                output = (
                    done.output
                    if len(done.output) < 2**17
                    else f"{done.output[: 2**16]}\n...\n{done.output[-(2**16) :]}"
                )
                log.write(f"##### {title}: {shlex.join(done.command)[:400]}\n{output}\n")

    def note(self, title: str, verdict: str, detail: str) -> None:
        self.rows.append((title, verdict, f"{detail} (at {time.monotonic() - self.start:.0f} s)"))
        print(*self.rows[-1], sep=": ", file=sys.stderr, flush=True)
        (self.folder / "summary.txt").write_text(self.summary())

    def judge(self, title: str, file: str, runs: Sequence[Done]) -> None:
        """Tests that were all skipped have not passed."""
        self.log(file, title, runs)
        passed, failed, skipped = (
            sum(done.count(word) for done in runs) for word in ("passed", "failed|error", "skipped")
        )
        late = any(done.status is None for done in runs)
        verdict = (
            FAILED if any(done.failed for done in runs) or not (passed or late) else CUT_SHORT if late else OK
        )
        self.note(title, verdict, f"{passed} passed, {failed} failed, {skipped} skipped; see {file}")

    def summary(self) -> str:
        title = (
            "A rehearsal on the CPU device: nothing here ran on a GPU." if self.rehearsal else "GPU report"
        )
        width = max(len(row[0]) for row in self.rows)
        return "".join(
            [
                f"{title}\n",
                *(f"{name:{width}}  {verdict:9}  {detail}\n" for name, verdict, detail in self.rows),
            ]
        )


def set_up(report: Report) -> bool:
    missing = [name for name in NEEDED if not importlib.util.find_spec(name)]
    if missing and (wheels := sorted(map(str, WHEELS.glob("*.whl")))):
        install = [
            "install",
            "--no-index",
            "--no-deps",
            "--no-compile",
            "--target",
            str(report.scratch / "site"),
        ]
        report.log(
            "machine.txt", "wheels", [report.run([sys.executable, "-m", "pip", *install, *wheels], 60)]
        )
        report.search(report.scratch / "site")
        missing = [name for name in missing if not (report.scratch / "site" / name).exists()]
    if missing:
        report.note(
            "set-up", FAILED, f"{', '.join(missing)} not found; install, or put wheels in {WHEELS.name}/"
        )
        return False
    commands = [[sys.executable, "-m", "cupyengine", "plugins", "--device", report.device]]
    commands += [[sys.executable, "-m", "pip", "list", "--disable-pip-version-check"], ["nvidia-smi"]]
    runs = report.run_together(commands, TESTS_END_S)
    report.log("machine.txt", "machine", runs)
    opened, lines = runs[0].status == 0, runs[0].output.strip().splitlines() or ["no answer"]
    report.note("set-up", OK if opened else FAILED, lines[0 if opened else -1])
    return opened


def collect(report: Report) -> dict[str, list[str]]:
    """The ids of each part's tests on this device."""
    commands = [[*PYTEST, *paths, "--collect-only", "-k", report.device] for paths in TESTS.values()]
    found = {}
    for title, done in zip(TESTS, report.run_together(commands, TESTS_END_S), strict=True):
        found[title] = re.findall(r"^tests/\S+::.+$", done.output, re.MULTILINE)
        if done.status != 0:
            report.judge(f"{title} (collection)", "tests.log", [done])
    return found


def batches(tests: Sequence[str], size: int) -> list[list[str]]:
    """A fault spoils a process's CUDA context, so no two files or variants share one."""

    def owner(test: str) -> Sequence[str]:
        file, _, name = test.partition("::")
        return name.split("-")[1:3] if file == VARIANTS and "-reference-" not in name else [file]

    groups = [list(group) for _, group in itertools.groupby(sorted(tests, key=owner), owner)]
    return [group[start : start + size] for group in groups for start in range(0, len(group), size)]


def run_tests(report: Report, found: dict[str, list[str]]) -> None:
    size = 200 if report.rehearsal else 24  # a GPU machine has the cores to compile many kernels at once
    jobs = [
        (title, [*PYTEST, "--tb=short", *batch]) for title in found for batch in batches(found[title], size)
    ]
    runs = report.run_together([command for _, command in jobs], TESTS_END_S)
    for title in found:
        report.judge(
            title, "tests.log", [done for job, done in zip(jobs, runs, strict=True) if job[0] == title]
        )


def run_sanitizer(report: Report, tests: Sequence[str], program: str) -> None:
    """The slower tools take a share of the cases. cuBLAS is not ours to check."""
    ours = [
        test for test in tests if test.startswith(VARIANTS) and not re.search("-(reference|library)-", test)
    ]
    jobs = []
    for tool, cases, processes in (
        ("memcheck", ours, 8),
        ("racecheck", ours[::4], 6),
        ("synccheck", ours[1::4], 2),
    ):
        sanitizer = [program, "--tool", tool, "--error-exitcode", "86", "--report-api-errors", "no"]
        shares = (cases[at::processes] for at in range(min(processes, len(cases))))
        jobs += [(tool, [*sanitizer, *PYTEST, "--tb=line", *share]) for share in shares]
    runs = report.run_together([command for _, command in jobs], SANITIZER_END_S)
    for tool in ("memcheck", "racecheck", "synccheck"):
        report.judge(
            tool, "sanitizer.log", [done for job, done in zip(jobs, runs, strict=True) if job[0] == tool]
        )


def run_timings(report: Report) -> None:
    """One at a time, with nothing else on the machine."""
    for name, (suite, which, most_s) in TIMINGS.items():
        title, saved = f"time {name}", report.scratch / f"{name}.json"
        options = [f"--bench-config={suite}", f"--bench-device={report.device}", f"--benchmark-json={saved}"]
        command = [
            *PYTEST,
            "benchmarks",
            *options,
            "--benchmark-max-time=0.5",
            "--benchmark-quiet",
            "-k",
            which,
        ]
        done = report.run(command, min(most_s * report.scale, report.left(TIMING_END_S)))
        if done.status == 5:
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
    done = report.run(
        [sys.executable, "-m", "cupyengine", "report", str(saved), f"--output={page}"], report.left(END_S)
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--out", type=Path, default=ROOT / "gpu-report", metavar="FOLDER")
    arguments = parser.parse_args()
    folder = arguments.out.resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in (
            "machine.txt",
            "tests.log",
            "sanitizer.log",
            "benchmarks.log",
            "benchmarks.json",
            "report.html",
        ):
            (folder / name).unlink(missing_ok=True)
        (folder / "summary.txt").write_text("")
    except OSError as error:
        parser.error(f"cannot write to {folder}: {error.strerror}")
    # A background job starts with interrupts ignored, and its children would inherit that.
    for how in (signal.SIGINT, signal.SIGTERM):
        signal.signal(how, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as scratch:
        report = Report(folder, Path(scratch), arguments.device)
        try:
            run_all(report)
        except KeyboardInterrupt:
            report.stop()
            report.note("report", CUT_SHORT, "it was interrupted")
    print(f"\n{report.summary()}It is all in {folder}")
    return int(any(verdict in (FAILED, CUT_SHORT) for _, verdict, _ in report.rows))


if __name__ == "__main__":
    sys.exit(main())
