"""Whole programs: what only looks wrong, several files, arguments, and large launches."""

import re
from pathlib import Path

import pytest

from tests.commands import copy, edit, needs_sanitizer, place

pytestmark = needs_sanitizer
slow = pytest.mark.slow

PRODUCT = Path(__file__).parent / "learners/large_product.cu"

DOUBTFUL = """#include <cstring>
#include <cooperative_groups.h>
#include <never_used.h>
namespace cg = cooperative_groups;
__global__ void first_two(float* out) { out[threadIdx.x] = 1; }
__global__ void largest(unsigned* top, unsigned* copy) {
  unsigned guess = *top, held;
  while (guess < threadIdx.x && (held = atomicCAS(top, guess, threadIdx.x)) != guess) guess = held;
  if (copy) copy[threadIdx.x] = *top;
}
__global__ void total(float* out, int reach) {
  float v = 1;
  for (int by = reach; by; by /= 2) v += __shfl_down_sync(~0u, v, by);
  if (threadIdx.x == 0) *out = v;
}
int main(int argc, char** argv) {
  const char* fault = argv[1];
  const auto is = [&](const char* name) { return !strcmp(fault, name); };
  float host[8], *floats;
  unsigned* words;
  cudaMalloc(&floats, sizeof host), cudaMalloc(&words, 4 * 65), cudaMemset(words, 0, 4);
  first_two<<<1, 2>>>(floats);
  cudaMemcpy(host, floats, sizeof host, cudaMemcpyDeviceToHost);
  host[2] = 1;
  if (host[1] + host[is("unwritten") ? 3 : 2] != 2) return 1;
  largest<<<1, 64>>>(words, is("race") ? words + 1 : nullptr);
  total<<<1, 8>>>(floats, is("lane") ? 16 : 4);
  cudaMemcpy(host, floats, 4, cudaMemcpyDeviceToHost);
  return host[0] != 8;
}
"""


@pytest.fixture
def doubtful(cli):
    Path("mine.cu").write_text(DOUBTFUL)
    return lambda *arguments: cli("check", "mine.cu", "--", *arguments)


@slow
def test_what_only_looks_wrong_passes_with_notes(doubtful):
    doubtful("--none").expect(
        0, "leaves 6 of 8 elements unwritten", "harmless only if", "never_used.h was not"
    )


@pytest.mark.parametrize(
    ("fault", "says", "at"),
    [
        ("unwritten", "and reads one at ", "host[1] +"),
        pytest.param("race", "atomically updates element 0", "if (copy)", marks=slow),
        pytest.param("lane", "a shuffle from an absent lane: thread 0", "__shfl", marks=slow),
    ],
)
def test_the_same_fails_once_it_matters(doubtful, fault, says, at):
    doubtful(fault).expect(1, says, place("mine.cu", at))


@slow
def test_a_program_that_lacks_its_arguments_has_not_crashed(doubtful):
    assert "FAIL" not in doubtful().expect(2, "seems to want arguments; give them after `--`").out


@slow
def test_several_files_and_a_folder_of_headers(cli):
    Path("headers").mkdir()
    Path("headers/fill.h").write_text("#define VALUE 5\nvoid fill(int* x, int n);\n")
    Path("fill.cu").write_text(
        '#include "fill.h"\nstatic __global__ void k(int* x) { x[threadIdx.x] = VALUE; }\n'
        "void fill(int* x, int n) { k<<<1, n>>>(x), cudaDeviceSynchronize(); }"
    )
    Path("main.cu").write_text(
        "#include <fill.h>\nstatic int k;\n"
        "int main(int n, char**) { int* x; cudaMallocManaged(&x, 4); fill(x, n); return *x != VALUE; }"
    )
    cli("check", "main.cu", "fill.cu").expect(2, "fill.h, which was not found; give its folder with -I")
    cli("check", "main.cu", "-Iheaders").expect(2, "uses fill(int*, int), which no file defines")
    cli("check", "fill.cu", "main.cu", "-I", "headers").expect(0, "PASS fill.cu")
    cli("check", "fill.cu", "main.cu", "-I", "headers", "--", "x").expect(1, "fill.cu:2: out-of-bounds write")


CANNOT_RUN = {
    "a torch binding, which cannot run here. Its kernels are scale. To check one": (
        "#include <torch/extension.h>\n__global__ void scale(float* x) {}\ntorch::Tensor f(torch::Tensor x);"
    ),
    "needs a GPU, since the CPU device cannot run the library of cudnn.h": (
        "#include <cudnn.h>\nint main() { cudnnHandle_t h; cudnnCreate(&h); }"
    ),
}


@slow
@pytest.mark.parametrize("says", CANNOT_RUN, ids=["torch", "cudnn"])
def test_what_cannot_run_here_is_named_and_not_called_wrong(cli, says):
    Path("mine.cu").write_text(CANNOT_RUN[says])
    assert not cli("check", "mine.cu").expect(2, says).out


@slow
def test_a_large_launch_is_sampled_and_still_right(cli):
    out = cli("check", PRODUCT, "--timeout", 2, "--", 512).expect(0, "  correct", "that were watched").out
    assert 4 < int(re.search(r"(\d+) of 1,024 thread blocks were watched", out)[1]) < 100


LAST = "blockIdx.x + blockIdx.y == 2 * gridDim.x - 2"
IN_ONE_BLOCK = {
    "race: thread": ("__syncthreads();  //", f"if (!({LAST})) __syncthreads();  //"),
    "out-of-bounds write": (
        "c[row * n + col] = sum",
        "c[row * n + col + (row == 300 && col == 77) * n * n] = sum",
    ),
}


@slow
@pytest.mark.parametrize("says", IN_ONE_BLOCK)
def test_a_fault_in_one_block_of_a_large_launch_is_found(cli, says):
    edit(copy(PRODUCT, "mine.cu"), *IN_ONE_BLOCK[says])
    block = "(31, 31)" if "race" in says else "(4, 18)"
    cli("check", "mine.cu", "--timeout", 2, "--", 512).expect(1, says, f"of block {block}", "were watched")


@slow
def test_running_out_of_time_is_neither_a_pass_nor_a_failure(cli):
    ran = cli("check", PRODUCT, "--timeout", 1, "--", 2048)
    ran.expect(3, "PARTIAL", "of its 16384 thread blocks: the first", "includes the last")
