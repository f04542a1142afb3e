"""The loader on files that were written for nvcc."""

import numpy as np
import pytest

from cupyengine.device import float32
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.source.sources import load_source
from cupyengine.errors import KernelError
from tests.commands import ROOT, needs_nvrtc

LEARNERS = ROOT / "tests/lab/check/learners"
AWKWARD = """#include <iostream>
#include <limits>
#include <vector>
using namespace std;
#define KERNEL_ONLY __device__ __forceinline__

vector<float> out(32);  // the kernel has its own `out` and `sum`
float sum(const vector<float>& values) { return values[0]; }
constexpr int twice(int x) { return 2 * x; }
const int WIDTH = twice(16);

namespace lab {
__constant__ float offset[1];
struct Scale {
  float by;
  KERNEL_ONLY float operator()(float x) const { return x * by; }
  void show() const { cout << by; }
};
ostream& operator<<(ostream& to, Scale scale) { return to << scale.by; }

template <class T, int STEP>
__global__ void fill(T* out) {
#ifdef UNDEFINED
  cout << "skipped";
#endif
  const uint32_t i = threadIdx.x % WIDTH;
  const T sum = Scale{STEP}(i) + offset[0];
  out[i] = i ? sum : std::min(FLT_MAX, std::numeric_limits<float>::infinity());
}
}  // namespace lab

int main() {
  lab::fill<float, 3><<<1, WIDTH>>>(out.data());
}
"""


@pytest.fixture
def awkward(tmp_path):
    (path := tmp_path / "awkward.cu").write_text(AWKWARD)
    return path


def test_a_namespaced_template_runs_without_its_host_code(device, awkward):
    kernel, out = device.kernel(awkward, "fill<float, 3>"), device.zeros(32, float32)
    kernel.set_constant("offset", np.array([0.5], float32))
    kernel(1, 32, out)
    np.testing.assert_array_equal(device.to_host(out), [np.finfo(float32).max, *(3 * np.arange(1, 32) + 0.5)])


@needs_nvrtc
def test_nvrtc_compiles_it_with_the_constant_under_its_mangled_name(cpu, awkward):
    kernel = cpu.kernel(awkward, "fill<float, 3>")
    cubin = compile_cubin(kernel.source, kernel.signature.name, 75)
    assert b"\0" + kernel.signature.mangled("offset").encode() + b"\0" in cubin.binary


@needs_nvrtc
def test_nvrtc_compiles_the_templates_of_a_learner():
    source = load_source(LEARNERS / "templated_reduce.cu", {})
    assert compile_cubin(source, "lab::sum<float, 128>", 90).static_shared == 16
    assert compile_cubin(source, "lab::clear<int>", 90).registers > 0


def test_lines_keep_their_numbers(device, awkward):
    awkward.write_text(AWKWARD.replace("+ offset[0]", "+ ofset[0]"))
    with pytest.raises(KernelError, match=r"awkward\.cu[:(]27\b"):
        device.kernel(awkward, "fill<float, 3>")


def test_a_name_in_two_namespaces_must_be_qualified(cpu, tmp_path):
    kernel = "namespace {} {{ __global__ void set(float* x) {{ *x = {}; }} }}\n"
    (path := tmp_path / "two.cu").write_text(kernel.format("a", 1) + kernel.format("b", 2))
    with pytest.raises(KernelError, match="could be a::set or b::set"):
        cpu.kernel(path, "set")
    cpu.kernel(path, "b::set")(1, 1, x := cpu.zeros(1, float32))
    assert cpu.to_host(x) == 2
