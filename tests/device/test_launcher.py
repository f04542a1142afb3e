import numpy as np
import pytest

from cupyengine.device import bfloat16, float32, int32
from cupyengine.errors import KernelError

SOURCE = """
#include "dtypes.cuh"
__constant__ float taps[4];
typedef float real;
// __global__ void scale(int commented_out) {}
__global__ void __launch_bounds__(64) scale(const real* __restrict__ x, float out[], float factor, int count,
                                            long long big, __nv_bfloat16 shift) {
  if (threadIdx.x < count) out[threadIdx.x] = x[threadIdx.x] * factor + (big >> 40) + to_float(shift)
                                              + taps[1];
}
namespace lab {
template <class T, int STEP> __global__ void count(T* out) { out[threadIdx.x] = STEP * threadIdx.x; }
}
extern "C" __global__ void far_shared(int* out) {
  extern __shared__ int tile[];
  tile[15000] = 7;
  *out = tile[15000];
}
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("launcher") / "kernels.cu"
    path.write_text(SOURCE)
    return path


def test_scalars_are_cast_to_the_signature_and_constants_are_set(device, path):
    kernel, out = device.kernel(path, "scale"), device.empty(3, float32)
    kernel.set_constant("taps", np.array([0, 100], float32))
    kernel(1, 32, device.to_device(np.array([1, 2, 3], float32)), out, 1.5, 3, 2 << 40, 0.25)
    assert device.to_host(out).tolist() == [103.75, 105.25, 106.75]


def test_templates_and_namespaces(device, path):
    out = device.empty(4, int32)
    device.kernel(path, "lab::count<int, 3>")(1, 4, out)
    assert device.to_host(out).tolist() == [0, 3, 6, 9]


def test_dynamic_shared_memory_above_48_kib(device, path):
    out = device.empty(1, int32)
    device.kernel(path, "far_shared")(1, 1, out, shared=60004)
    assert device.to_host(out) == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, a: a.update(x=d.empty((4, 2), float32)[:, 0]), r"__restrict__ x` got a strided view"),
        (lambda d, a: a.update(x=np.zeros(4, float32)), r"x` needs an array on .*not a host array"),
        (lambda d, a: a.update(x=d.empty(4, bfloat16)), r"x` needs float32, but got bfloat16"),
        (lambda d, a: a.update(count=3.0), r"`int count` needs an integer"),
        (lambda d, a: a.update(count=2**31), r"`int count` cannot hold 2147483648"),
        (lambda d, a: a.update(factor=d.empty(1, float32)), r"`float factor` needs a number"),
        (lambda d, a: a.pop("shift"), r"takes 6 arguments \(x, out, factor, count, big, shift\), but got 5"),
        (lambda d, a: a.update(grid=0), r"the grid \(0,\) must be between"),
        (lambda d, a: a.update(grid=(1, 65536)), r"the grid \(1, 65536\) must be between"),
        (lambda d, a: a.update(grid=4 / 2), r"the grid must be one to three integers"),
        (lambda d, a: a.update(block=(64, 32)), r"a block of 2048 threads is above the limit"),
    ],
)
def test_a_wrong_launch_is_refused_by_name(device, path, change, message):
    array = device.empty(4, float32)
    arguments = {
        "grid": 1,
        "block": 4,
        "x": array,
        "out": array,
        "factor": 1,
        "count": 4,
        "big": 0,
        "shift": 0,
    }
    change(device, arguments)
    with pytest.raises(KernelError, match=message):
        device.kernel(path, "scale")(*arguments.values())


def test_too_much_shared_memory_is_refused(device, path):
    with pytest.raises(KernelError, match="asks for 300000 bytes of dynamic shared memory"):
        device.kernel(path, "far_shared")(1, 1, device.empty(1, int32), shared=300000)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("tap", np.zeros(1, float32), "did you mean 'taps'"),
        ("taps", np.zeros(5, float32), "has 16 bytes, but got 20"),
        ("taps", np.zeros(1), "holds float32, but got float64"),
    ],
)
def test_a_wrong_constant_is_refused(device, path, name, values, message):
    with pytest.raises(KernelError, match=message):
        device.kernel(path, "scale").set_constant(name, values)


def test_an_unknown_kernel_gets_the_nearest_name(device, path):
    with pytest.raises(KernelError, match=r"unknown kernel 'scal' .did you mean 'scale'"):
        device.kernel(path, "scal")


def test_a_compile_error_names_the_real_file_and_line(device, tmp_path):
    (tmp_path / "helper.cuh").write_text("#pragma once\n\n__device__ int twice(int x) { return 2 * y; }\n")
    (tmp_path / "bad.cu").write_text('#include "helper.cuh"\n__global__ void k(int* x) { *x = twice(1); }\n')
    with pytest.raises(KernelError, match=r"bad.cu does not compile:\n.*helper.cuh[:(]3") as caught:
        device.kernel(tmp_path / "bad.cu", "k")
    assert len(str(caught.value).splitlines()) <= 4
