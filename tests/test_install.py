"""The package works when it is installed in a fresh environment outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.tiny import FIXTURES

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.slow


def run(*command, cwd):
    ran = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def test_every_command_works_once_installed(tmp_path):
    """pip builds a wheel either way. From git it has only committed files, so a forgotten one shows too."""
    in_git = (ROOT / ".git").exists() and shutil.which("git")
    requirement = f"git+{ROOT.as_uri()}" if in_git else ROOT
    run(sys.executable, "-m", "venv", "env", cwd=tmp_path)
    scripts = tmp_path / "env" / "bin"
    run(scripts / "pip", "install", requirement, cwd=tmp_path)
    assert not [
        line for line in run(scripts / "pip", "freeze", cwd=tmp_path).split() if line.startswith("torch")
    ]
    installed = [path for path in (tmp_path / "env").rglob("*") if path.is_file() and not path.is_symlink()]
    assert sum(path.stat().st_size for path in installed) < 250e6

    (work := tmp_path / "work").mkdir()
    model = shutil.copytree(FIXTURES / "llama", work / "model")
    program = scripts / "cupyengine"
    small = ("--set", f"model={model}", "--set", "num_blocks=64", "--set", "device=cpu")
    assert "attention flash" in run(program, "run", "quickstart", *small, cwd=work)
    assert "radix" in run(program, "simulate", "simulate/blocks", "--report", "page.html", cwd=work)
    run(program, "new", "conv1d", "mine", cwd=work)
    assert "PASS conv1d/mine" in run(program, "check", "mine.py", cwd=work)
    assert "mine" in run(program, "bench", "mine.bench.yaml", "--device", "cpu", cwd=work)


def test_make_mends_and_never_prefers_the_environment_that_colab_leaves(tmp_path, monkeypatch):
    """Its Python has no ensurepip, so `venv` fails there after it has made `bin/python`."""
    (tmp_path / "ensurepip.py").write_text("raise SystemExit('No module named ensurepip')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run(sys.executable, "-m", "venv", "--without-pip", "broken", cwd=tmp_path)
    for env in (tmp_path / "broken", tmp_path / "new"):
        make = ("make", f"VENV={env}", f"PYTHON={sys.executable}")
        assert f"{sys.executable} -m scripts.gpu_report" in run(*make, "--dry-run", "gpu-report", cwd=ROOT)
        run(*make, env / "bin" / "pip", cwd=ROOT)
        assert str(env) in run(env / "bin" / "pip", "--version", cwd=tmp_path)
