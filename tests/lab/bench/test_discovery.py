"""Which suites a pytest run in a user's own folder takes."""

import re
from pathlib import Path

import pytest

from cupyengine.lab.bench import pytest_options

SUITES = {"a.bench.yaml": 1, "sub/b.bench.yaml": 2, "plain.yaml": 3}
SUITES |= {"build/c.bench.yaml": 4, "env/d.bench.yaml": 5, ".hidden/e.bench.yaml": 6}
OWN = "test_own"


@pytest.fixture
def collected(tmp_path, monkeypatch, capsys):
    """The suites that a run would time, by their files, and then the user's own test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pytest_benchmark.plugin.get_cpu_info", dict)  # it takes a second
    for name, batch in SUITES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"kind: norm\nvariants: auto\nmatrix: {{batch: {batch}}}\n")
    Path("env/pyvenv.cfg").touch()
    Path("own").mkdir()
    Path("own/test_own.py").write_text("def test_own(): pass\n")

    def collect(*arguments):
        plainly = ["-p", pytest_options.__name__, "--import-mode=importlib", "--assert=plain", "-q"]
        pytest.main([*plainly, "-p", "no:faulthandler", "--bench-device=cpu", "--collect-only", *arguments])
        printed = "".join(capsys.readouterr())
        assert "ERROR" not in printed, printed
        batches = [int(batch) for batch in re.findall(r"batch:(\d)", printed)]
        return [[*SUITES][batch - 1] for batch in batches] + [OWN] * ("::test_own" in printed)

    return collect


@pytest.mark.filterwarnings("ignore:Can't compare", "ignore:Not saving")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--benchmark-compare", ["a.bench.yaml", "sub/b.bench.yaml", OWN]),
        ("--benchmark-autosave --ignore=sub", ["a.bench.yaml", OWN]),
        ("--benchmark-only -o testpaths=own", ["a.bench.yaml", "sub/b.bench.yaml", OWN]),
        ("sub --benchmark-compare", ["sub/b.bench.yaml"]),
        ("--benchmark-compare sub", ["sub/b.bench.yaml"]),
        ("--benchmark-compare plain.yaml", ["plain.yaml"]),
        ("a.bench.yaml own", ["a.bench.yaml", OWN]),
        ("--bench-config plain.yaml --benchmark-compare", ["plain.yaml"]),
        ("own --benchmark-compare", [OWN]),
    ],
)
def test_suites_are_found_or_taken_by_path(collected, arguments, expected):
    assert collected(*arguments.split()) == expected


@pytest.mark.parametrize("arguments", ["", ".", "--benchmark-disable", "--benchmark-skip --benchmark-only"])
def test_a_run_that_asks_for_no_benchmark_does_not_even_read_them(collected, arguments):
    Path("a.bench.yaml").write_text("kind: [")
    assert collected(*arguments.split()) == [OWN]
