"""Declarations that a macro, a directive or an unusual spelling makes hard to read."""

from pathlib import Path

import pytest

from cupyengine.device.source.signature import defines_function, list_kernels, read_signature
from cupyengine.device.source.sources import Source
from cupyengine.device.source.variables import with_dynamic_shared

KERNELS = {
    "#define R __restrict__\n#define IN const float*\n__global__ void k(int* R a, IN b)": "int32* float32*",
    "#if A\n#define R __restrict\n#else\n#define R\n#endif\n__global__ void k(int* R a)": "int32*",
    "#define KERNEL __global__ void\nKERNEL k(unsigned n = 3, half)": "uint32 float16",
    "#define U unsigned\ntypedef U int u; using P = long*; __global__ void k(u a, P b)": "uint32 int64*",
    "MAKE(float)\nMAKE(int)\nAPI __global__ void BOUNDS(3) k(float* UNKNOWN a, int z[])": "None* int32*",
    "void f() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n}}\n__global__ void k(uchar4* a)": "uint8*",
    "#define MAKE() \\\n__global__ void k(float (*m)[32], Pack<float, 4>* p)": "None* None*",
    "template <class T = bool, int S = (3 > 2)> void __global__ k(T a)": "bool",
}


def source(text):
    return Source(Path("a.cu"), text, {})


@pytest.mark.parametrize("head", KERNELS, ids=range(len(KERNELS)))
def test_a_kernel_is_read_through_macros(head):
    parameters = read_signature(source(head + " {}"), "k").parameters
    assert " ".join(f"{each.dtype}{'*' * each.pointer}" for each in parameters) == KERNELS[head]


def test_every_constant_of_a_declaration_is_found_with_its_namespace():
    text = "__constant__ float a[2] = {1, 2}, b; namespace x::y { __constant__ __align__(16) int4 c[2]; }"
    signature = read_signature(source(text + "__global__ void k() {}"), "k")
    found = {signature.qualified(name): str(dtype) for name, dtype in signature.constants.items()}
    assert found == {"a": "float32", "b": "float32", "x::y::c": "int32"}


def test_a_prototype_or_a_call_is_no_definition():
    text = "__global__ void k(); void solve(); auto main() -> int { if (solve()) {} }"
    assert not list_kernels(source(text)) and not defines_function(source(text), "solve")
    assert defines_function(source(text), "main")


def test_dynamic_shared_memory_in_a_macro_keeps_its_lines():
    rewritten = with_dynamic_shared("#define TILE(T) extern __shared__ \\\n T a[][4], *b[];\nint next;")
    first, second, third = rewritten.split("\n")
    assert "a = (std::add_pointer_t<T[4]>)" in first and "b = (std::add_pointer_t<T*>)" in first
    assert (first[-1], second, third) == ("\\", ";", "int next;")
