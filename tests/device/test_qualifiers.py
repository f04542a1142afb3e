"""What nvcc refuses for a wrong qualifier, and what looks alike but is right."""

import pytest

from cupyengine.device.source.qualifiers import misplaced_call
from cupyengine.device.source.sources import load_program
from tests.commands import ROOT

WRONG = {
    "must be __global__": "void k(int* a) {}\nint main() { k<<<1, 1>>>(0); }",
    "k is launched": "template <class T> __device__ void k(T* a) {}\nint main() { k<int><<<1, 1>>>(0); }",
    "must be launched": "__global__ void k(int* a) {}\nint main() { k(0); }",
    "calls f, which is the host's; mark": "int* f(int* a) { return a; }\n__global__ void k(int* a) { f(a); }",
    "calls rand": "#include <cstdlib>\n__device__ int* f(int* a) { return a + std::rand(); }",
    "has no cout": "#include <iostream>\n__global__ void k() { std::cout << 1; }",
    "which is __device__": "__device__ int f() { return 1; }\nint main() { return f(); }",
    "must return void": "\n__global__ int k(int* a) {}",
}
RIGHT = [
    "__global__ void fill(int* a) {} int main() { int a[4]; std::fill(a, a + 4, 1); }",
    "__device__ void swap(int& a, int& b) {} int main() { int a, b; swap(a, b); }",
    "__host__ __device__ int f() { return 1; } __global__ void k(int* a) { *a = f(); } int main() { f(); }",
    "#define HD __host__ __device__\nHD int f() { return 1; }\n__global__ void k(int* a) { *a = f(); }",
    "int f(int) { return 1; } __device__ int f(float) { return 1; } __global__ void k() { f(1.0f); }",
    "__device__ int f(); int f() { return 1; } __global__ void k() { f(); }",
    "int max(int a, int b) { return a; } __global__ void k(int* a) { *a = max(1, 2); }",
    "int op(int a) { return a; } template <class F> __global__ void k(F op) { op(1); }",
    "int f() { return 1; } struct S { __device__ int f() { return 2; } __device__ int g() { return f(); } };",
    "struct P { P(int) {} }; __global__ void k(P* p) { p[0] = P(p[1]); }",
    "__device__ int f() { return 1; } int main() { auto g = [] __device__() { return f(); }; }",
    "int f() { return 1; }\n__global__ void k() {\n#if 0\nf();\n#endif\n}",
    "__device__ int rand() { return 4; } __global__ void k(int* a) { *a = rand(); }",
    'template <int N> __global__ void k() { printf("rand()"); }\nint main() { k<2> << <1, 1 >> > (); }',
]


def fault(folder, text):
    (folder / "a.cu").write_text(text)
    return misplaced_call(load_program(folder / "a.cu"))


@pytest.mark.parametrize("says", WRONG)
def test_a_fault_is_named_with_its_line(tmp_path, says):
    found = fault(tmp_path, WRONG[says])
    assert found.startswith("a.cu:2: nvcc would refuse this: ") and says in found


@pytest.mark.parametrize("text", RIGHT, ids=range(len(RIGHT)))
def test_what_only_looks_wrong_passes(tmp_path, text):
    assert fault(tmp_path, text) is None


def test_the_projects_own_files_pass():
    files = [path for folder in ("cuda", "examples", "tests") for path in (ROOT / folder).rglob("*.cu")]
    assert len(files) > 30
    assert [misplaced_call(load_program(path)) for path in files] == [None] * len(files)
