"""Valid programs in many styles, with nvcc and without. None may be called wrong."""

import re
from pathlib import Path

import pytest

from cupyengine.device.program.nvcc import find_nvcc, include_dir
from cupyengine.lab.check.cuda_file import checker
from tests.commands import copy, edit, needs_sanitizer, place

pytestmark = [needs_sanitizer, pytest.mark.slow]

STYLES = Path(__file__).parent / "styles"
FILES = sorted(STYLES.glob("*.cu"))
NVCC = find_nvcc()
needs_nvcc = pytest.mark.skipif(not NVCC, reason="nvcc is not installed")


def header(path, key):
    """A file's first line says what it `needs:`, and `as:` what it is checked."""
    match = re.search(rf"\b{key}: (.*?)\. ", path.read_text().partition("\n")[0])
    return match and match[1]


@pytest.fixture
def check(cli, monkeypatch):
    monkeypatch.setattr(checker, "cost", checker.remarks)  # NVRTC's figures would take most of the time

    def run(path, *options):
        kind = header(path, "as")
        return cli("check", path, *(("--as", kind) if kind else ()), *options)

    return run


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_without_nvcc_a_valid_file_passes_or_asks_for_it(check, path):
    ran = check(path, "--compiler", "host")
    ran.expect(2, "needs nvcc for a verdict") if header(path, "needs") else ran.expect(0, "PASS")


@needs_nvcc
@pytest.mark.parametrize(
    "path", [each for each in FILES if header(each, "needs")], ids=lambda path: path.stem
)
def test_with_nvcc_it_passes_unless_it_needs_a_gpu(check, path):
    needs = header(path, "needs")
    if needs == "a GPU":
        check(path).expect(2, "needs a GPU")
    elif needs.endswith(".h") and not (include_dir(NVCC) / needs).exists():
        check(path).expect(2, "nvidia-libraries")
    else:
        check(path).expect(0, "PASS")


FAULTS = {
    "read of unwritten shared memory": ("groups_solve", "block.sync();", "", "warps[block"),
    "out-of-bounds write": ("wmma_tile", "fill<<<1, 256", "fill<<<1, 257", "a[threadIdx"),
    "argument 2 is a host pointer": ("wmma_tile", "256>>>(a, b)", "256>>>(a, (half*)&b)", "fill<<<"),
    "above the __launch_bounds__": ("occupancy_and_hints", "grid, block>>>", "grid, 1024>>>", "add<<<"),
    "while a graph is being captured": (
        "graphs",
        "cudaStreamEndC",
        "cudaDeviceSynchronize(), cudaStreamEndC",
        "EndC",
    ),
    "does not compile": ("graphs", "got != 669", "got.x", "got.x"),
    "leading dimension of cuBLAS's B is 2, but it has 3": (
        "cublas_products",
        "db, 2, da, 3",
        "db, 2, da, 2",
        "Sgemm(",
    ),
}


@needs_nvcc
@pytest.mark.parametrize("says", FAULTS)
def test_through_nvcc_a_fault_fails_with_its_line(check, says):
    name, old, new, at = FAULTS[says]
    if "cuBLAS" in says and not (include_dir(NVCC) / "cublas_v2.h").exists():
        pytest.skip("cuBLAS's headers are not installed")
    edit(path := copy(STYLES / f"{name}.cu", "mine.cu"), old, new)
    check(path).expect(1, says, place(path, at))


@needs_nvcc
def test_two_units_keep_their_own_kernels_and_variables(check):
    unit = (
        "static __device__ int own = {0};\n"
        "static __global__ void k(int* x) {{ __shared__ int s; *x += s = own; }}\n"
        "void add{0}(int* x) {{ k<<<1, 1>>>(x), cudaDeviceSynchronize(); }}\n"
    )
    main = (
        "void add2(int*);\n"
        "int main() { int* x; cudaMallocManaged(&x, 4); *x = 0; add1(x), add2(x); return *x - 3; }"
    )
    Path("one.cu").write_text(unit.format(1) + main)
    Path("two.cu").write_text(unit.format(2))
    check(Path("one.cu"), "two.cu", "--compiler", "nvidia").expect(0, "PASS")
