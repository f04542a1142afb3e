"""The built-in references, each against a correct solution and a subtly wrong one, and how one is chosen."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from cupyengine.device.program.files import ProgramFiles
from cupyengine.device.program.run import Program
from cupyengine.device.source.c_types import Parameter
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError
from cupyengine.lab.check.cuda_file import references
from cupyengine.lab.check.cuda_file.solve import solve_cases
from cupyengine.lab.compare import Mismatch
from cupyengine.paths import REFERENCES_DIR
from tests.commands import ROOT, edit, needs_sanitizer

EXERCISES = Path(__file__).parent / "exercises.cu"
NAMES = re.findall(r'SOLVES\("(.*)"', EXERCISES.read_text())


def entry(signature):
    return references.find_entry(Source(Path("mine.cu"), f"void {signature} {{}}", {}))


class Solution:
    """One function of exercises.cu, as a program. Each number travels as a long or a double."""

    def __init__(self, program, name, wrong):
        self.program, self.first = program, [np.int64(NAMES.index(name)), np.int64(wrong)]

    def call(self, parameters, values, outputs, count):
        number = Parameter("", "", False, None, False)
        wide = [v if v.ndim else v.astype(np.float64 if v.dtype.kind == "f" else np.int64) for v in values]
        wide += [np.int64(0)] * (8 - len(values))
        parameters = [number, number, *parameters, *[number] * (8 - len(values))]
        results = self.program.call(parameters, [*self.first, *wide], {at + 2 for at in outputs}, False)
        return {at - 2: result for at, result in results.items()}


@pytest.fixture(scope="module")
def program():
    return Program(ProgramFiles((EXERCISES,)), "solve", 10)


def test_every_reference_has_a_solution_here():
    assert sorted(f"{path.parent.name}/{path.stem}" for path in REFERENCES_DIR.glob("*/*.py")) == NAMES


@needs_sanitizer
@pytest.mark.parametrize("name", NAMES)
def test_a_reference_passes_right_and_fails_wrong(program, name):
    own = entry(runpy.run_path(str(REFERENCES_DIR / f"{name}.py"))["SIGNATURE"])
    reference = references.built_in(name.partition("/")[2], own)
    assert reference.origin == name
    cases = solve_cases(reference, own)
    for case in cases:
        case.check(Solution(program, name, wrong=False))
    with pytest.raises(Mismatch):
        for case in cases:
            case.check(Solution(program, name, wrong=True))


def test_the_manual_lists_every_reference():
    rows = re.findall(r"(?m)^\| LeetGPU( and Tensara)? \| (.*)", (ROOT / "docs/cuda-files.md").read_text())
    listed = [
        f"{site}/{name}"
        for both, names in rows
        for site in (("leetgpu", "tensara") if both else ("leetgpu",))
        for name in re.findall(r"`(\w+)`", names)
    ]
    assert sorted(listed) == NAMES


def test_a_signature_gets_every_reference_that_fits_and_no_other():
    listed = re.findall(r"--as (\w+)", references.suggest(entry("solve(float* x, float* y, size_t n)")))
    assert listed == ["gelu", "prefix_sum", "reduction", "relu", "silu", "softmax", "swiglu"]


def test_a_reference_that_does_not_fit_shows_its_signatures():
    with pytest.raises(InputError, match=r"(?s)leetgpu/relu is solve\(const.*tensara/relu is solution\("):
        references.built_in("relu", entry("solve(const int* x, int* y, int n)"))


@pytest.mark.slow
@needs_sanitizer
def test_the_starter_reference_works_once_completed(cli):
    Path("mine.cu").write_text(
        "__global__ void k(const int* in, double* y, float by) { y[blockIdx.x] = by * in[blockIdx.x]; }\n"
        'extern "C" void solution(const int* in, double* y, size_t n, float by) { k<<<n, 1>>>(in, y, by); }'
    )
    said = cli("check", "mine.cu").expect(2, "no built-in reference fits its solution()").err
    Path("reference.py").write_text(said[said.index("import numpy") :])
    cli("check", "mine.cu", "--reference", "reference.py").expect(2, "write each output in place")
    edit("reference.py", "raise ", "y[:] = by * in_  # ")
    cli("check", "mine.cu", "--reference", "reference.py").expect(0, "3 cases agree")
