"""Runs the commands of docs/tutorial.md in order, and holds it to the output that it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cupyengine.device.cpu.host_compiler import find_compiler, is_clang
from tests.commands import EXAMPLES, ROOT, needs_sanitizer
from tests.tiny import FIXTURES

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(console|python|yaml)\n(.*?)```", re.DOTALL)


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.skipif(is_clang(find_compiler() or "c++"), reason="the counts shown are those under GCC")
def test_the_tutorial(tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    commands = 0
    for name, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language != "console":  # a file to save, under the name that comes just before it
            (tmp_path / name).write_text(text.replace(REAL_MODEL, str(FIXTURES / "llama")))
            continue
        for step in re.split(r"(?m)^\$ ", text)[1:]:
            command, *shown = step.replace(REAL_MODEL, str(FIXTURES / "llama")).splitlines()
            ran = subprocess.run(
                command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert ran.returncode == any(line.startswith("FAIL") for line in shown), ran.stdout + ran.stderr
            printed = " ".join((ran.stdout + ran.stderr).split())
            for part in " ".join(" ".join(shown).split()).split("..."):
                assert part.strip() in printed, f"{command}\n{ran.stdout}{ran.stderr}"
            commands += 1
    assert commands >= 21
