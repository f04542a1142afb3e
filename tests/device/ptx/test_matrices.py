"""Tensor-core instructions against NumPy, with each fragment's layout as the PTX manual gives it."""

import ml_dtypes
import numpy as np
import pytest

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "s4": np.int8,
    "b1": np.uint8,
    "s32": np.int32,
}

# The row and column of element i of a lane, whose groupID is g and whose threadID_in_group is t.
# First for A, with its number of elements, and then for B.
M16K8 = (4, lambda g, t, i: (g + 8 * (i >= 2), 2 * t + i % 2)), (2, lambda g, t, i: (2 * t + i, g))
M16K16 = (
    (8, lambda g, t, i: (g + 8 * (i % 4 >= 2), 2 * t + i % 2 + 8 * (i >= 4))),
    (4, lambda g, t, i: (2 * t + i % 2 + 8 * (i >= 2), g)),
)
TF32_K4 = (2, lambda g, t, i: (g + 8 * i, t)), (1, lambda g, t, i: (t, g))
TF32_K8 = (4, lambda g, t, i: (g + 8 * (i % 2), t + 4 * (i >= 2))), (2, lambda g, t, i: (t + 4 * i, g))
BYTES_M8 = (4, lambda g, t, i: (g, 4 * t + i)), (4, lambda g, t, i: (4 * t + i, g))
BYTES_K16 = (8, lambda g, t, i: (g + 8 * (i >= 4), 4 * t + i % 4)), BYTES_M8[1]
BYTES_K32 = (
    (16, lambda g, t, i: (g + 8 * (i % 8 >= 4), 4 * t + i % 4 + 16 * (i >= 8))),
    (8, lambda g, t, i: (4 * t + i % 4 + 16 * (i >= 4), g)),
)
NIBBLES = (8, lambda g, t, i: (g, 8 * t + i)), (8, lambda g, t, i: (8 * t + i, g))
ONE_BIT = (32, lambda g, t, i: (g, 32 * t + i)), (32, lambda g, t, i: (32 * t + i, g))
DOUBLES = (1, lambda g, t, i: (g, t)), TF32_K4[1]

PRODUCTS = [
    ((16, 8, 8), "f32.f16.f16.f32", M16K8, 75),
    ((16, 8, 8), "f16.f16.f16.f16", M16K8, 75),
    ((16, 8, 8), "f32.bf16.bf16.f32", M16K8, 80),
    ((16, 8, 16), "f32.bf16.bf16.f32", M16K16, 80),
    ((16, 8, 16), "f16.f16.f16.f16", M16K16, 80),
    ((16, 8, 4), "f32.tf32.tf32.f32", TF32_K4, 80),
    ((16, 8, 8), "f32.tf32.tf32.f32", TF32_K8, 80),
    ((8, 8, 16), "s32.s8.u8.s32", BYTES_M8, 75),
    ((16, 8, 16), "s32.u8.s8.s32", BYTES_K16, 80),
    ((16, 8, 32), "s32.s8.s8.s32", BYTES_K32, 80),
    ((16, 8, 32), "f32.e4m3.e5m2.f32", BYTES_K32, 89),
    ((8, 8, 32), "s32.s4.s4.s32", NIBBLES, 75),
    ((8, 8, 128), "s32.b1.b1.s32.xor.popc", ONE_BIT, 75),
    ((8, 8, 4), "f64.f64.f64.f64", DOUBLES, 80),
]


def need(card, arch):
    if card.capabilities.arch < arch:
        pytest.skip(f"it needs sm_{arch}")


def spread(matrix, count, place):
    lane, element = np.indices((32, count))
    return matrix[place(lane >> 2, lane % 4, element)]


def registers(elements, kind):
    """[lane, register]"""
    packed = np.ascontiguousarray(elements.astype(TYPES[kind]))
    if kind == "s4":
        packed = np.ascontiguousarray(packed[:, ::2] & 15 | packed[:, 1::2] << 4)
    if kind == "b1":
        packed = np.packbits(packed, axis=1, bitorder="little")
    return packed.view(np.uint64 if kind == "f64" else np.uint32)


def run_asm(card, folder, instruction, result, *fragments):
    """Each operand is a vector of registers. `result` gives the shape of the first."""
    word, letter = ("uint64_t", "l") if result.itemsize == 8 else ("unsigned", "r")
    given = np.hstack(fragments)
    numbers = iter(range(result.shape[1] + given.shape[1]))
    vectors = ("{" + ", ".join(f"%{next(numbers)}" for _ in each.T) + "}" for each in (result, *fragments))
    outputs = ", ".join(f'"={letter}"(out[{i}])' for i in range(result.shape[1]))
    inputs = ", ".join(f'"{letter}"(in[{i}])' for i in range(given.shape[1]))
    (folder / "one.cu").write_text(
        f'extern "C" __global__ void one(const {word}* in, {word}* out) {{\n'
        f"in += threadIdx.x * {given.shape[1]}, out += threadIdx.x * {result.shape[1]};\n"
        f'asm("{instruction} {", ".join(vectors)};" : {outputs} : {inputs});\n}}\n'
    )
    out = card.zeros(result.shape, result.dtype)
    card.kernel(folder / "one.cu", "one")(1, 32, card.to_device(given), out)
    return card.to_host(out)


def small_integers(rng, shape, kind):
    return rng.integers(0 if kind in ("u8", "b1") else -4, 2 if kind == "b1" else 5, shape)


@pytest.mark.parametrize(
    ("shape", "types", "layouts", "arch"), PRODUCTS, ids=[f"k{row[0][2]}.{row[1]}" for row in PRODUCTS]
)
def test_mma(card, tmp_path, shape, types, layouts, arch):
    need(card, arch)
    (m, n, k), (d_type, a_type, b_type, c_type, *_), rng = shape, types.split("."), np.random.default_rng(0)
    a, b, c = (small_integers(rng, *each) for each in (((m, k), a_type), ((k, n), b_type), ((m, n), c_type)))
    d = c + ((a[:, :, None] ^ b).sum(1) if "xor" in types else a @ b)
    sums = (m // 4, M16K8[0][1])
    expected = registers(spread(d, *sums), d_type)
    given = zip((a, b, c), (*layouts, sums), (a_type, b_type, c_type), strict=True)
    fragments = [registers(spread(matrix, *layout), kind) for matrix, layout, kind in given]
    found = run_asm(card, tmp_path, f"mma.sync.aligned.m{m}n{n}k{k}.row.col.{types}", expected, *fragments)
    np.testing.assert_array_equal(found.view(TYPES[d_type]), expected.view(TYPES[d_type]))


def test_mma_of_four_quads(card, tmp_path):
    rng, (lane, i) = np.random.default_rng(0), np.indices((32, 8))
    a, b, c = (small_integers(rng, (4, *shape), "f16") for shape in ((8, 4), (4, 8), (8, 8)))
    quad, high = lane // 4 % 4, 4 * (lane >= 16)
    sums = quad, (lane & 1) + (i & 2) + high, (i & 4) + (lane & 2) + (i & 1)
    halves = a[quad, lane % 4 + high, i % 4][:, :4], b[quad, lane % 4, i % 4 + high][:, :4]
    fragments = [*(registers(each, "f16") for each in halves), registers(c[sums], "f32")]
    name = "mma.sync.aligned.m8n8k4.row.row.f32.f16.f16.f32"
    found = run_asm(card, tmp_path, name, fragments[2], *fragments)
    np.testing.assert_array_equal(found.view(np.float32), (a @ b + c)[sums])


TILES = r"""
extern "C" __global__ void tiles(const uint4* rows, unsigned* out) {
  __shared__ uint4 tile[16];
  if (threadIdx.x < 16) tile[threadIdx.x] = rows[threadIdx.x];
  __syncwarp();
  out += 4 * threadIdx.x;
  const unsigned row = __cvta_generic_to_shared(tile + threadIdx.x % 16);
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(out[0]), "=r"(out[1]) : "r"(row) : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(out[2]) : "r"(row) : "memory");
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out[3]) : "r"(out[1]));
}
"""


def test_ldmatrix_and_movmatrix(card, tmp_path):
    (tmp_path / "tiles.cu").write_text(TILES)
    tiles, out = np.arange(128, dtype=np.uint16).reshape(2, 8, 8), card.zeros((32, 4), np.uint32)
    card.kernel(tmp_path / "tiles.cu", "tiles")(1, 32, card.to_device(tiles.view(np.uint32)), out)
    expected = [spread(tile, 2, M16K8[0][1]) for tile in (*tiles, tiles[0].T, tiles[1].T)]
    np.testing.assert_array_equal(card.to_host(out).view(np.uint16), np.hstack(expected))


WMMA = """
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
extern "C" __global__ void product(const void* a, const void* b, void* c, int stride) {
  fragment<matrix_a, ROWS, COLUMNS, DEPTH, ELEMENT, A_ORDER> left;
  fragment<matrix_b, ROWS, COLUMNS, DEPTH, ELEMENT, B_ORDER> right;
  fragment<accumulator, ROWS, COLUMNS, DEPTH, SUM> sums;
  load_matrix_sync(left, (const STORED*)a, stride);
  load_matrix_sync(right, (const STORED*)b, stride);
  load_matrix_sync(sums, (SUM*)c, stride, mem_row_major);
  mma_sync(sums, left, right, sums);
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] += sums.x[i];
  store_matrix_sync((SUM*)c + 32 * stride, sums, stride, mem_col_major);
}
"""
C_NAMES = {"f16": "__half", "bf16": "__nv_bfloat16", "s8": "signed char", "s32": "int", "f64": "double"}


@pytest.mark.parametrize(
    ("shape", "element", "total", "orders", "arch"),
    [
        ((16, 16, 16), "f16", "f32", "row col", 75),
        ((32, 8, 16), "f16", "f16", "col row", 75),
        ((8, 32, 16), "bf16", "f32", "row row", 80),
        ((16, 16, 8), "tf32", "f32", "col col", 80),
        ((16, 16, 16), "s8", "s32", "col row", 75),
        ((8, 8, 4), "f64", "f64", "row col", 80),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wmma(card, tmp_path, shape, element, total, orders, arch):
    need(card, arch)
    (m, n, k), (a_order, b_order) = shape, orders.split()
    a, b, c = small_integers(np.random.default_rng(0), (3, 64, 64), element)
    defines = {
        "ROWS": m,
        "COLUMNS": n,
        "DEPTH": k,
        "A_ORDER": f"{a_order}_major",
        "B_ORDER": f"{b_order}_major",
        "ELEMENT": C_NAMES.get(element, "precision::tf32"),
        "STORED": C_NAMES.get(element, "float"),
        "SUM": C_NAMES.get(total, "float"),
    }
    stored = (matrix if order == "row" else matrix.T for matrix, order in ((a, a_order), (b, b_order)))
    sums = card.to_device(c.astype(TYPES[total]))
    (tmp_path / "wmma.cu").write_text(WMMA)
    inputs = [card.to_device(np.ascontiguousarray(each, TYPES[element])) for each in stored]
    card.kernel(tmp_path / "wmma.cu", "product", defines)(1, 32, *inputs, sums, 64)
    expected = 2 * (a[:m, :k] @ b[:k, :n] + c[:m, :n])
    np.testing.assert_array_equal(card.to_host(sums)[32 : 32 + n, :m].T, expected)
