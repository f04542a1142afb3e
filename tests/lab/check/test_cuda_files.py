"""`check FILE.cu` on files in the styles of textbooks and practice sites, right and wrong."""

from pathlib import Path

import pytest

from tests.commands import EXAMPLES, copy, edit, needs_sanitizer, place

pytestmark = needs_sanitizer

LEARNERS = Path(__file__).parent / "learners"
WITH_SOLVE = [LEARNERS / "block_per_output.cu"]  # the tutorial's test checks those in examples/conv1d
WITH_MAIN = sorted(set(LEARNERS.glob("*.cu")) - set(WITH_SOLVE))
BORING, TILED, WINDOWS = EXAMPLES / "conv1d/boring.cu", EXAMPLES / "conv1d/tiled.cu", LEARNERS / "windows.cu"
AS_CONV1D = ("--as", "conv1d")


def slow_unless(quick, *values, name):
    return pytest.param(*values, id=name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("path", [slow_unless(path == WINDOWS, path, name=path.stem) for path in WITH_MAIN])
def test_main_passes_unedited(cli, path):
    ran = cli("check", path).expect(0, f"PASS {path.name}", "  correct", "Counts, not timings")
    assert "does not compile" not in ran.out  # as NVRTC would say of host code that was left in


def test_one_file_has_crlf():
    assert WINDOWS.read_bytes().count(b"\r\n") == WINDOWS.read_bytes().count(b"\n") > 40


@pytest.mark.slow
@pytest.mark.parametrize("path", WITH_SOLVE, ids=lambda path: path.stem)
def test_solve_passes_unedited(cli, path):
    cli("check", path, *AS_CONV1D).expect(0, "cases agree with the reference", "times the minimum")


def wrong(name, path, edits, says, at=None, *, quick=False):
    return slow_unless(quick, path, edits, says, at, name=name)


MANAGED = LEARNERS / "managed.cu"
WRONG = [
    wrong(
        "halo past the end",
        TILED,
        ("if (first + i < input_size) ", ""),
        "out-of-bounds read of 4 bytes by thread 1 of block 0, at element 1 of `input`, which has 1",
        "tile[i] = input",
        quick=True,
    ),
    wrong(
        "a block of kernel_size threads",
        LEARNERS / "block_per_output.cu",
        ("std::min(kernel_size, 32)", "kernel_size"),
        "a thread block of 1025 threads is too many",
        "conv<<<",
    ),
    wrong(
        "missing barrier",
        TILED,
        ("__syncthreads();", ""),
        "is a __syncthreads()",
        "tile[i] = input",
        quick=True,
    ),
    wrong("empty grid", BORING, ("(output_size + threads - 1)", "output_size"), "round down", "convolve<<<"),
    wrong(
        "grid rounds down",
        BORING,
        ("(output_size + threads - 1) / threads", "max(output_size / threads, 1)"),
        "leaves 1 of 257 elements unwritten, starting at element 256 of `output`; does the grid round down",
        "convolve<<<",
        quick=True,
    ),
    wrong("flipped filter", BORING, ("kernel[k];", "kernel[kernel_size - 1 - k];"), "the filter is flipped"),
    wrong("sum into the output", BORING, ("output[i] =", "output[i] +="), "unwritten global", "output[i] +="),
    wrong("short constant filter", TILED, ("taps[2047]", "taps[1024]"), "past the end of `taps`", "ToSymbol"),
    wrong(
        "no room for the halo",
        TILED,
        ("(THREADS + kernel_size - 1) *", "THREADS *"),
        "of dynamic shared",
        "tile[i] =",
    ),
    wrong(
        "too much shared memory",
        TILED,
        ("THREADS, shared>>>", "THREADS, 50000>>>"),
        "limit of 49152",
        "convolve<<<",
    ),
    wrong(
        "host reads the device",
        BORING,
        ("int threads = 256;", "int threads = kernel[0];"),
        "device pointer",
        "= kernel[0]",
    ),
    wrong(
        "host pointer",
        WINDOWS,
        ("(dev_in + RADIUS, dev_out)", "(dev_in + RADIUS, out)"),
        "argument 2 is a host pointer",
        "stencil <<",
        quick=True,
    ),
    wrong(
        "main rounds down",
        WINDOWS,
        ("<n / BLOCK", "<(n - 1) / BLOCK"),
        "leaves 64 of 256 elements",
        "stencil <<",
    ),
    wrong(
        "copy the wrong way",
        WINDOWS,
        ("DeviceToHost", "HostToDevice"),
        "destination is a host pointer",
        "(out, dev_out",
    ),
    wrong(
        "copy too long",
        WINDOWS,
        ("dev_in, sizeof(in)", "dev_in, n"),
        "runs past the end of the array",
        "(dev_in, in",
    ),
    wrong(
        "double free",
        WINDOWS,
        ("CHECK(cudaDeviceReset());", "cudaFree(dev_in); cudaFree(dev_in);"),
        "was freed",
        "cudaFree",
    ),
    wrong(
        "shared index",
        WINDOWS,
        ("temp[BLOCK + 2 * RADIUS]", "temp[BLOCK + 3]"),
        "out-of-bounds index 67",
        "+ BLOCK] =",
    ),
    wrong(
        "host crash",
        WINDOWS,
        ("CHECK(cudaSetDevice(0));", "puts(*(char**)dev_in);"),
        "crash in host code",
        "puts(",
    ),
    wrong(
        "host variable",
        LEARNERS / "last_block.cu",
        ("__device__ unsigned", "unsigned"),
        "host's memory",
        "atomicInc",
    ),
    wrong("no __global__", BORING, ("__global__ ", ""), "must be __global__", "convolve<<<", quick=True),
    wrong("own test fails", WINDOWS, ("9 * (i", "8 * (i"), "exits with status 1"),
    wrong("syntax error", WINDOWS, ("int result = 0;", "int result = ;"), "does not compile", "result = ;"),
    wrong(
        "no synchronisation",
        MANAGED,
        ("cudaDeviceSynchronize();", ""),
        "cudaDeviceSynchronize() first",
        "worst = max",
    ),
]


@pytest.mark.parametrize(("path", "edits", "says", "at"), WRONG)
def test_a_fault_fails_with_its_cause_and_line(cli, path, edits, says, at):
    edit(copy(path, "mine.cu"), *edits)
    ran = cli("check", "mine.cu", *(AS_CONV1D if "solve(" in path.read_text() else ()))
    ran.expect(1, "FAIL mine.cu", says, *([place("mine.cu", at) + ":"] if at else []))


def test_an_endless_host_loop_fails_with_its_line(cli):
    Path("mine.cu").write_text("int main() {\n  for (volatile int i = 0; ; i = i + 1);\n}\n")
    cli("check", "mine.cu", "--timeout", 0.05).expect(1, "mine.cu:2: endless loop")


@pytest.fixture
def softmax(cli):
    copy(EXAMPLES / "softmax/softmax.cu")
    copy(EXAMPLES / "softmax/reference.py")
    return lambda: cli("check", "softmax.cu", "--reference", "reference.py")


def test_a_reference_judges_any_operation(softmax):
    softmax().expect(0, "5 cases agree", "40,000 bytes moved, 1.00 times the minimum")
    edit("softmax.cu", "i < N; i += THREADS) total", "i < min(N, 256); i += THREADS) total")
    softmax().expect(1, "Smallest failing case: N=257", "`output` is wrong")


BAD_REFERENCES = [
    (("def cases", "def examples"), "needs a function cases"),
    (("import numpy", "import nompy"), "reference.py:1: ModuleNotFoundError"),
    (("np.float32), n", "np.float32)"), "takes 3 arguments, but a case has 2"),
    (("np.nan, np.float32", "np.nan"), "`float* output` needs float32, but a case has float64"),
    (("out[:] = weights", "return weights"), "must write in place"),
    (("out[:] = weights", "out = weights"), "does not write `output`"),
    (("def cases", "is_counted = lambda x, out, n: n == 7\ndef cases"), "is_counted() is true of no case"),
]


@pytest.mark.parametrize(("edits", "says"), BAD_REFERENCES)
def test_a_bad_reference_is_bad_input(softmax, edits, says):
    edit("reference.py", *edits)
    softmax().expect(2, says)


def test_a_plugins_kernel_is_checked_through_the_plugin(cli):
    cli("new", "conv1d", "mine")
    cli("check", "mine.cu").expect(2, "cupyengine check mine.py")


@pytest.mark.slow
def test_a_file_with_no_entry_gets_advice(cli, softmax):
    cli("check", "softmax.cu").expect(2, "has no main()", "--as softmax")
    cli("check", "softmax.cu", "--as", "softmux").expect(2, "'softmax'?", "use --reference")
    cli("check", "softmax.cu", *AS_CONV1D).expect(2, "takes 3 arguments", "int kernel_size)")
