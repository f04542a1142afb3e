"""The GPU report, with small stand-ins for the processes that it starts."""

import json
import sys
import zipfile

import pytest

from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.timing.rounds import TimeBudget
from scripts.gpu_report import parts, processes
from scripts.gpu_report.__main__ import main
from scripts.gpu_report.parts import VARIANTS, batches
from scripts.gpu_report.processes import Done
from scripts.gpu_report.report import CUT_SHORT, FAILED, OK, Report
from tests.lab.bench.stand_ins import CountingDevice


@pytest.fixture
def report(tmp_path):
    return Report(tmp_path / "out", tmp_path, "cpu")


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, "3 passed, 1 skipped in 0.10s", OK),
        (0, "4 skipped in 0.10s", FAILED),
        (1, "1 failed, 3 passed in 0.10s", FAILED),
        (-11, "", FAILED),
        (86, "3 passed in 0.10s\n========= ERROR SUMMARY: 2 errors", FAILED),
        (None, "3 passed in 9.00s", CUT_SHORT),
        (None, "1 failed, 3 passed in 9.00s", FAILED),
        (None, "========= Invalid __global__ write of size 4 bytes", FAILED),
    ],
)
def test_verdicts(report, status, output, verdict):
    report.judge("part", "tests.log", [Done(["x"], status, output)])
    assert report.rows[0][1] == verdict
    assert verdict in (report.folder / "summary.txt").read_text()
    assert output in (report.folder / "tests.log").read_text()


def test_a_process_that_hangs_is_ended_even_if_it_ignores_the_interrupt(report, monkeypatch):
    monkeypatch.setattr(processes, "GRACE_S", 0.1)
    assert report.processes.run(["sh", "-c", "trap '' INT; sleep 600"], 0.1).status is None
    assert report.processes.run(["no-such-program"], 1).status == 127


def test_no_two_variants_share_a_process():
    def case(name):
        return f"{VARIANTS}::test_agrees_with_float64[cuda-{name}]"

    flash = [case(f"attention-flash-{at}") for at in range(3)]
    others = [case("attention-naive-0"), "tests/ops/test_conv.py::test_a[cuda]"]
    assert sorted(batches([*flash, *others], 2)) == sorted([flash[:2], flash[2:], others[:1], others[1:]])


def test_the_sanitizer_gets_our_kernels_and_its_findings_fail_the_report(report, tmp_path):
    program = tmp_path / "compute-sanitizer"
    program.write_text('#!/bin/sh\necho "$@"; echo "1 passed in 0.1s"; [ "$2" != racecheck ] || exit "$4"\n')
    program.chmod(0o755)
    names = ("attention-flash-a", "attention-flash-b", "attention-reference-a", "linear-library-a")
    parts.run_sanitizer(report, [f"{VARIANTS}::t[cuda-{name}]" for name in names], str(program))
    assert [row[:2] for row in report.rows] == [("memcheck", OK), ("racecheck", FAILED), ("synccheck", OK)]
    log = (report.folder / "sanitizer.log").read_text()
    assert "flash-b" in log and "-reference-" not in log and "-library-" not in log


def test_a_missing_package_is_named(report, monkeypatch, tmp_path):
    monkeypatch.setattr(parts, "NEEDED", ("numpy", "not_a_package"))
    monkeypatch.setattr(parts, "WHEELS", tmp_path / ".whl")
    assert not parts.set_up(report)
    assert report.rows[0][2].startswith("not_a_package not found")


@pytest.mark.slow
def test_a_missing_package_is_taken_from_a_carried_wheel(report, monkeypatch, tmp_path):
    monkeypatch.setattr(parts, "NEEDED", ("carried",))
    monkeypatch.setattr(parts, "WHEELS", tmp_path)
    with zipfile.ZipFile(tmp_path / "carried-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("carried/__init__.py", "")
        wheel.writestr("carried-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: carried\nVersion: 1\n")
        wheel.writestr("carried-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("carried-1.dist-info/RECORD", "")
    assert parts.set_up(report)
    assert report.processes.run([sys.executable, "-c", "import carried"], 60).status == 0


def test_every_suite_that_uses_a_gpu_is_timed():
    run = Run([], CountingDevice(emulated=False), TimeBudget())
    suites = {benchmark.group.suite for benchmark in run.benchmarks if benchmark.group.suite_kind.uses_device}
    assert suites == {suite for suite, _, _ in parts.TIMINGS.values()}


@pytest.mark.slow
def test_a_short_rehearsal_goes_on_past_a_failure(monkeypatch, tmp_path, capsys):
    tests = {"gone": ["tests/gone.py"], "PTX wrappers": parts.TESTS["PTX wrappers"]}
    monkeypatch.setattr(parts, "TESTS", tests)
    timings = {"gone": ("gone", "", 60), "conv": ("conv", "decode", 60), "sampling": ("sampling", "", 60)}
    monkeypatch.setattr(parts, "TIMINGS", timings)
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.setattr(sys, "argv", ["gpu_report", "--device=cpu", f"--out={tmp_path}"])
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # pytest-benchmark would turn itself off
    assert main() == 1
    summary = " ".join(capsys.readouterr().out.split())
    for row in ("nothing here ran on a GPU", "gone FAILED", "PTX wrappers ok", "time gone FAILED", "page ok"):
        assert row in summary
    saved = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    assert {each["extra_info"]["cupyengine"]["suite"] for each in saved} == {"conv", "sampling"}
    assert len(list(tmp_path.iterdir())) <= 8
