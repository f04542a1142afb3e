"""The GPU report, with small stand-ins for the processes that it starts."""

import json
import re
import runpy
import sys
import zipfile
from types import SimpleNamespace

import pytest

from cupyengine.device import open_device
from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.timing.rounds import TimeBudget
from cupyengine.paths import PEERS_DIR
from scripts.gpu_report import checks, parts, processes, timings, worker
from scripts.gpu_report.__main__ import main
from scripts.gpu_report.processes import Done
from scripts.gpu_report.report import CUT_SHORT, FAILED, NOT_RUN, OK, Report
from scripts.gpu_report.timings import Timing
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


def test_every_file_with_a_test_of_each_device_is_found():
    found = checks.device_tests()
    assert "tests/engine/test_graphs.py" in found["graphs"]
    assert parts.DEFAULTS in found["tiny models"] and checks.VARIANTS in found["kernels"]
    assert "tests/engine/test_llm.py" not in found["graphs"]
    assert "tests/serve/test_shares.py" not in found["other tests"]


SHARED_TESTS = {
    "a_passes": "def test_a(device): pass\ndef test_on_no_device(): assert False",
    "b_crashes": "import os\ndef test_b(device): os._exit(139)",
    "c_spoils": "import cupyengine.device as module\ndef test_c(device):\n"
    " module.open_device = None\n assert False\ndef test_in_a_spoilt_context(device): assert False",
    "d_fails": "def test_d(device): assert False\ndef test_after_it(device): pass",
    "e_needs_more": "import sys\nsys.modules['openai'] = None\nimport openai\ndef test_e(device): pass",
}


@pytest.mark.slow
def test_workers_run_each_test_once_and_go_on_past_a_crash_or_a_spoilt_context(report, monkeypatch, tmp_path):
    fixture = (
        "import pytest\n@pytest.fixture(params=['cpu', 'cuda'])\ndef device(request): return request.param"
    )
    (tmp_path / "conftest.py").write_text(fixture)
    for name, text in SHARED_TESTS.items():
        (tmp_path / f"test_{name}.py").write_text(text)
    monkeypatch.setattr(
        checks, "device_tests", lambda: {"part": ["-rs", *map(str, tmp_path.glob("test_*.py"))]}
    )
    checks.run_tests(report, 100)
    assert report.rows[0][1] == FAILED and report.rows[0][2].startswith("2 passed, 2 failed")
    log = (report.folder / "tests.log").read_text()
    assert "it needs openai" in log and "the context is spoilt" in log
    assert "test_in_a_spoilt_context" not in log and "test_on_no_device" not in log


@pytest.mark.parametrize(
    ("module", "skipped"), [("openai", True), ("prometheus_client", True), ("nunpy", False), ("cupy", False)]
)
def test_only_a_package_of_the_test_extra_excuses_a_file(module, skipped):
    error = pytest.Collector.CollectError()
    error.__cause__ = ModuleNotFoundError(name=module)
    failed = SimpleNamespace(
        nodeid="x", skipped=False, call=SimpleNamespace(excinfo=SimpleNamespace(value=error))
    )
    next(hook := worker.pytest_make_collect_report(SimpleNamespace(path="x")))
    with pytest.raises(StopIteration) as ended:
        hook.send(failed)
    assert ended.value.value.skipped == skipped


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ('echo same > "${1#*=}"', OK),
        ('echo "$1" > "${1#*=}"', FAILED),
        ("echo 'an illegal address'; exit 1", FAILED),
        ("echo 'dependent_launch: it needs sm_90 or later'; exit 2", NOT_RUN),
    ],
)
def test_dependent_launch_must_change_no_row(report, script, verdict):
    report.run_command = lambda name, keys: ["sh", "-c", script, "sh"]
    checks.compare_dependent_launch(report, 100)
    assert [row[:2] for row in report.rows] == [("dependent launch", verdict)]


def test_the_sanitizers_findings_fail_the_report_and_its_absence_is_a_skip(tmp_path, monkeypatch):
    report, program = Report(tmp_path / "out", tmp_path, "cuda"), tmp_path / "compute-sanitizer"
    program.write_text('#!/bin/sh\necho "1 passed in 0.1s"; [ "$2" != racecheck ] || exit "$4"\n')
    program.chmod(0o755)
    for found in (str(program), None):
        monkeypatch.setattr("shutil.which", lambda name, found=found: found)
        checks.run_sanitizer(report, 100)
    verdicts = [("memcheck", OK), ("racecheck", FAILED), ("synccheck", OK), ("compute-sanitizer", NOT_RUN)]
    assert [row[:2] for row in report.rows] == verdicts


def test_the_peer_that_needs_cufft_is_skipped_without_it(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda.cufft", None)
    (peer,) = runpy.run_path(str(PEERS_DIR / "cupy_convolve.py"))["PEERS"]
    assert "needs cuFFT" in peer.unsupported(open_device("cuda"), None)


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
    assert suites == {suite for suite, *_ in timings.TIMINGS.values()}


@pytest.mark.parametrize("emulated", [False, True])
def test_each_headline_is_one_benchmark(emulated):
    from _pytest.mark.expression import Expression

    for suite, which, *_ in timings.HEADLINES.values():
        ids = [each.id for each in Run([suite], CountingDevice(emulated=emulated), TimeBudget()).benchmarks]
        assert sum(Expression.compile(which).evaluate(each.__contains__) for each in ids) == 1


@pytest.mark.slow
def test_a_short_rehearsal_goes_on_past_a_failure(monkeypatch, tmp_path, tmp_path_factory, capsys):
    tests = {"gone": ["tests/gone.py"], "PTX wrappers": ["tests/device/test_ptx.py"]}
    monkeypatch.setattr(checks, "device_tests", lambda: tests)
    monkeypatch.setattr(
        timings, "TIMINGS", {"time gone": Timing("gone", "", 60), "time conv": Timing("conv", "decode", 60)}
    )
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path_factory.mktemp("no_models")))
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    monkeypatch.setattr(sys, "argv", ["gpu_report", "--device=cpu", f"--out={tmp_path}"])
    assert main() == 1
    summary = " ".join(capsys.readouterr().out.split())
    for row in (
        "nothing here ran on a GPU",
        "gone FAILED",
        "PTX wrappers ok",
        "dependent launch ok",
        "time gone FAILED",
        "profile ok",
        "page ok",
    ):
        assert row in summary
    assert re.search(
        r"a tiny model's tokens ok .* SmolLM2's tokens not run .* GB/s \[emulated] "
        r".* tokens/s \[emulated] .* gone",
        summary,
    )
    saved = json.loads((tmp_path / "benchmarks.json").read_text())["benchmarks"]
    assert {each["extra_info"]["cupyengine"]["suite"] for each in saved} == {"decode", "batch1", "conv"}
    assert len(saved) == 2 + int(re.search(r"time conv ok (\d+) passed", summary)[1])
    assert len(list(tmp_path.iterdir())) <= 8
