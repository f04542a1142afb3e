"""A plugin that was never checked, under `run`, `simulate` and `bench`."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import edit, needs_sanitizer, place
from tests.tiny import FIXTURES, SMALL


@pytest.fixture
def attention(cli):
    cli("new", "attention", "mine")
    config = {
        "model": str(FIXTURES / "llama"),
        "plugins": ["mine.py"],
        "attention": "mine",
        "prompts": ["Hi"],
    }
    Path("run.yaml").write_text(json.dumps(config | SMALL))


def test_an_exception_gets_one_line(cli, attention):
    edit("mine.py", "spec.scale", "spec.scal")
    ran = cli("run", "run.yaml").expect(
        2, f"{place('mine.py', 'spec.scal')}: AttributeError", "cupyengine check"
    )
    assert ran.err.count("\n") == 1


def test_so_does_an_allocators(cli):
    cli("new", "allocator", "mine")
    edit("mine.py", "pool.take", "pool.get")
    chosen = ("--set=plugins=mine.py", "--set=allocator=mine")
    cli("simulate", "simulate/blocks", *chosen).expect(2, f"{place('mine.py', 'pool.get')}: AttributeError")


def test_cupy_at_the_top_of_the_file_needs_a_gpu(cli, attention, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    edit("mine.py", "from pathlib", "import cupy\nfrom pathlib")
    cli("run", "run.yaml").expect(2, f"{place('mine.py', 'import cupy')} uses CuPy, and so needs a GPU")


def start(*arguments):
    command = [sys.executable, "-m", "cupyengine", *arguments]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, **streams)


def test_a_kernels_crash_gets_one_line(attention):
    edit("mine.cu", "out[own] =", "(out - (int64_t)out / sizeof *out)[own] =")  # near address 0
    with start("run", "run.yaml") as process:
        (line,) = process.stdout
    assert process.returncode == 2 and "mine.cu: kernel attention: it crashed on a bad address" in line


@pytest.mark.slow
def test_a_second_interrupt_ends_an_endless_loop(attention):
    loop = 'printf("looping\\n"), fflush(stdout);\n  for (volatile int i = 0; !i;);\n  query[thread] ='
    edit("mine.cu", "query[thread] =", loop)
    with start("run", "run.yaml") as process:
        try:
            assert process.stdout.readline() == "looping\n"
            process.send_signal(signal.SIGINT)
            assert "Ctrl-C again" in process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 130
        finally:
            process.kill()


@needs_sanitizer
@pytest.mark.slow
def test_bench_refuses_a_stray_write_and_times_the_others(cli):
    cli("new", "conv1d", "mine")
    edit("mine.cu", "if (signal >= signals) return;", "")
    edit("mine.py", "THREADS)\n        self.kernel(", "THREADS) + 1\n        self.kernel(")
    ran = cli("bench", "--benchmark-max-time=0", "mine.bench.yaml", "--device=cpu")
    ran.expect(1, "mine is refused and gets no time: mine.cu:", "out-of-bounds", "4 failed, 4 passed")
