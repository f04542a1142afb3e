"""`cupyengine bench` and `pytest --benchmark-compare`, on a device clock that counts launches."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cupyengine.cli import main
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cuda.nvrtc import nvrtc_missing
from tests.commands import needs_nvrtc, needs_sanitizer
from tests.lab.bench.stand_ins import RIGHT, SUITE, count_launches, shrink_ceilings, write_suite
from tests.tiny import FIXTURES

ROOT = Path(__file__).parents[2]
CASE = "conv1d-float32-batch:2-length:300-taps:5"
GATE = ("--benchmark-compare", "--benchmark-compare-fail=median:50%")


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """Runs a suite in an empty folder, and returns the exit code and all that was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(CpuDevice, "elapsed", count_launches)
    shrink_ceilings(monkeypatch)
    monkeypatch.setattr("pytest_benchmark.plugin.get_cpu_info", dict)  # it takes a second

    def call(*options, body=RIGHT, **suite):
        write_suite(tmp_path, body, **suite)
        with pytest.raises(SystemExit) as exit_:
            main(["bench", "suite.yaml", "--device", "cpu", "--benchmark-max-time=0", *options])
        return exit_.value.code, "".join(capsys.readouterr())

    return call


def saved_runs(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob(".benchmarks/*/*.json"))]


@pytest.mark.filterwarnings("ignore:Can't compare")
def test_save_then_compare(bench, tmp_path):
    code, printed = bench("--benchmark-compare")
    assert code == 0 and "No saved run has these benchmarks" in printed
    assert bench("--benchmark-autosave")[0] == 0
    code, printed = bench(*GATE)
    assert code == 0 and "mine (NOW)" in printed and "mine (0001_" in printed
    assert "Compared 2 of 2 benchmarks" in printed and "[emulated]" in printed
    # 4,820 bytes and 6,000 FLOPs in 100 us.
    assert ["mine", "100", "us", "0.0482", "0.0000600"] in [line.split()[:5] for line in printed.splitlines()]

    (run,) = saved_runs(tmp_path)
    assert run["cupyengine"]["format"] == 1
    assert [each["stats"]["median"] for each in run["benchmarks"]] == pytest.approx([1e-4, 1e-4])


def test_three_times_slower_fails_the_gate(bench):
    bench("--benchmark-autosave")
    code, printed = bench(*GATE, body=f"for _ in range(3): {RIGHT}")
    assert code == 1 and "Traceback" not in printed
    assert f"Performance has regressed: {CASE}-mine: median 300 us, up from 100 us" in printed
    assert printed.count("regressed") == 1 and "+200.0%" in printed and "0.33x" in printed


@needs_sanitizer
def test_counts_are_saved_and_shown_ahead_of_the_times(bench, tmp_path):
    code, printed = bench("--benchmark-autosave")
    (run,) = saved_runs(tmp_path)
    (kernel,) = run["benchmarks"][1]["extra_info"]["cupyengine"]["kernels"]
    # The four thread blocks read 79 sectors of the signals and 4 of the taps, and write 77.
    assert (kernel["name"], kernel["launches"], kernel["moved_bytes"]) == ("conv1d_naive", 1, 160 * 32)
    assert bool(kernel["registers"]) != bool(nvrtc_missing())
    assert ["mine", "1", "5,120", "1.06x"] in [line.split()[:4] for line in printed.splitlines()]
    assert code == 0 and printed.index("suite: counts") < printed.index("\nsuite on ")


@needs_sanitizer
def test_a_rise_in_a_count_fails_the_comparison_that_asks_about_it(bench):
    bench("--benchmark-autosave")
    twice = f"{RIGHT}; {RIGHT}"
    code, printed = bench("--benchmark-compare", "--bench-counts-fail=99%", body=twice)
    assert code == 1 and "10,240 (+100.0%)" in printed and f"{CASE}-naive:" not in printed
    assert f"Counts have regressed: {CASE}-mine: moved_bytes 10,240, up from 5,120" in printed
    lenient = ("--bench-counts-fail=100%", "--bench-counts-fail=bank_conflicts:0%")
    assert bench("--benchmark-compare", *lenient, body=twice)[0] == 0


@needs_sanitizer
def test_work_that_can_no_longer_be_counted_fails_the_comparison(bench):
    bench("--benchmark-autosave")
    library = "w = self.device.zeros((1, 1), 'f4'); self.device.gemm(w)(w, self.device.zeros((1, 1), 'f4'))"
    options = ("--benchmark-compare", "--bench-counts-fail=500%")
    code, printed = bench(*options, body=f"{RIGHT}; {library}", capturable=False)
    assert code == 1 and f"{CASE}-mine has no launches now, since it calls the library's GEMM" in printed


@pytest.mark.filterwarnings("ignore:Benchmark machine_info is different")
def test_a_run_of_the_first_release_compares_by_time_and_has_no_counts(bench, monkeypatch):
    old = FIXTURES / "first_release" / "saved_run.json"
    record = json.loads(old.read_text())["benchmarks"][0]["extra_info"]["cupyengine"]
    monkeypatch.setattr("cupyengine.lab.bench.suites.run._processor", lambda: "AMD EPYC")
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    suite = json.dumps({"kind": "conv", "variants": record["variant"], "matrix": record["axes"]})
    code, printed = bench(f"--benchmark-compare={old}", "--bench-counts-fail=5%", suite=suite)
    assert "Compared 1 of 1 benchmarks" in printed and "time vs saved" in printed
    assert code == 1 and "--bench-counts-fail=5% compared nothing" in printed


@pytest.mark.parametrize(
    ("check", "message"), [("5", "takes a rise such as 5%"), ("register:0%", "did you mean 'registers'")]
)
def test_a_slip_in_the_check_of_counts(bench, check, message):
    code, printed = bench(f"--bench-counts-fail={check}")
    assert code == 2 and message in printed


@needs_sanitizer
def test_the_best_of_a_sweep_is_marked(bench):
    suite = SUITE.replace("naive, mine", "naive, {name: mine, sweep: {passes: [3, 2, 4]}}")
    _, printed = bench(suite=suite, body=f"for _ in range(self.passes): {RIGHT}")
    marked = [line.split()[0] for line in printed.splitlines() if line.endswith(("best", "within noise"))]
    assert marked == ["mine+passes:2"] * 2  # by its counts and by its time; `naive` is not of the sweep


def test_wrong_but_fast_is_refused(bench, tmp_path):
    code, printed = bench("--benchmark-autosave", body="self.convolve(x, taps, out, skip=4)")
    assert code == 1 and "mine is refused and gets no time: `out` is wrong" in printed
    (run,) = saved_runs(tmp_path)
    assert [each["name"] for each in run["benchmarks"]] == ["naive"]
    assert [(each["id"], each["refused"]) for each in run["cupyengine"]["untimed"]] == [
        (f"{CASE}-mine", True)
    ]


def test_runs_of_another_device_are_never_compared(bench, monkeypatch):
    def save_on_a_t4():
        with monkeypatch.context() as patch:
            patch.setattr("cupyengine.lab.bench.pytest_plugin.open_device", lambda *_: CpuDevice(arch=75))
            bench("--benchmark-autosave")

    save_on_a_t4()
    code, printed = bench(*GATE)
    assert code == 1 and "compared nothing" in printed and "(NOW)" not in printed
    bench("--benchmark-autosave")
    save_on_a_t4()
    code, printed = bench(*GATE)
    assert code == 0 and "mine (0002_" in printed


@needs_nvrtc
@needs_sanitizer
def test_a_run_through_nvidias_compiler_is_counted_from_its_ptx_and_kept_apart(bench, tmp_path):
    assert bench("--compiler", "nvidia", "--benchmark-autosave")[0] == 0
    (run,) = saved_runs(tmp_path)
    record = run["benchmarks"][0]["extra_info"]["cupyengine"]
    assert record["compilers"].startswith("NVRTC") and record["device"].endswith("from PTX)")
    code, printed = bench("--compiler", "nvida")
    assert code == 2 and "did you mean 'nvidia'" in printed


def test_a_run_that_times_nothing_fails(bench):
    code, printed = bench(suite=SUITE.replace("naive, mine", "toeplitz"))
    assert code == 1 and "Nothing was timed" in printed and "not float32" in printed
    code, printed = bench("-k", "nothing")
    assert code == 2 and "select none of the benchmarks" in printed


def test_with_timing_off_it_only_checks(bench):
    assert bench("--benchmark-disable")[0] == 0
    assert bench("--benchmark-disable", body="pass")[0] == 1


def test_a_fault_in_a_suite_is_one_message(bench):
    code, printed = bench(suite=SUITE.replace("length", "lenght"))
    assert code == 2 and len(printed.strip().splitlines()) == 1
    assert "suite.yaml:4: unknown conv1d axis 'lenght' (did you mean 'length'?)" in printed


def test_several_suites_and_options_in_any_order(bench, tmp_path):
    (tmp_path / "other.yaml").write_text("kind: conv1d\nvariants: naive\nmatrix: {length: 50}\n")
    code, printed = bench("--benchmark-disable", "other.yaml")
    assert code == 0 and "3 passed" in printed


def test_a_result_that_could_not_be_saved_is_not_timed(bench):
    code, printed = bench("--benchmark-json=absent/run.json")
    assert code == 2 and printed.strip() == (
        "ERROR: --benchmark-json: cannot write absent/run.json; name a file in a folder that exists"
    )


def test_a_name_cannot_steer_the_terminal(bench):
    name = "a\x1b[2Jb"
    suite = SUITE.replace("[naive, mine]", json.dumps([name]))
    bench("--benchmark-autosave", name=name, suite=suite)
    code, printed = bench(*GATE, name=name, suite=suite, body=f"{RIGHT}; {RIGHT}")
    assert code == 1 and "\x1b[2J" not in printed and "a\\x1b[2Jb" in printed


@pytest.mark.parametrize(
    ("owner", "name"),
    [("session.BenchmarkSession", "compare_fail"), ("fixture.BenchmarkFixture", "fullname")],
)
def test_a_private_name_that_pytest_benchmark_has_dropped_is_named(bench, monkeypatch, owner, name):
    def gone(self):
        raise AttributeError(name)

    monkeypatch.setattr(f"pytest_benchmark.{owner}.{name}", property(gone, lambda *_: None), raising=False)
    code, printed = bench()
    assert code == 2 and f"has no `{name}`" in printed and "Traceback" not in printed
    (advised,) = re.findall('pip install (".*")', printed)
    assert advised in (ROOT / "pyproject.toml").read_text()


def run_pytest(*arguments, cwd=ROOT):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_a_bare_pytest_at_the_root_saves_and_compares(tmp_path):
    options = (f"--benchmark-storage={tmp_path}", "--bench-device=cpu", "-k", "conv and decode and fused")
    code, printed = run_pytest(*options, "--benchmark-compare")
    assert code == 0 and "No saved run" in printed
    assert run_pytest(*options, "--benchmark-autosave")[0] == 0
    code, printed = run_pytest(*options, "--benchmark-compare")
    assert code == 0 and "Compared 2 of 2 benchmarks" in printed and "tests/" not in printed


@pytest.mark.slow
def test_pytest_takes_a_suite_from_any_folder(tmp_path):
    suite = write_suite(tmp_path).rename(tmp_path / "mine.bench.yaml")
    options = ("--bench-device=cpu", "--benchmark-max-time=0")
    assert run_pytest("--benchmark-autosave", *options, cwd=tmp_path)[0] == 0
    code, printed = run_pytest("--benchmark-compare", "--bench-counts-fail=0%", *options, cwd=tmp_path)
    assert code == 0 and "Compared 2 of 2 benchmarks" in printed
    code, printed = run_pytest("--bench-config", str(suite), "--bench-device=cpu")
    assert code == 0 and "2 passed" in printed


@pytest.mark.slow
def test_every_bundled_suite_passes_its_checks():
    code, printed = run_pytest("benchmarks", "--benchmark-disable", "--bench-device=cpu")
    assert code == 0 and " passed" in printed, printed
