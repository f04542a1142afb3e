"""Tensor cores: `mma`, `wmma`, `ldmatrix` and `movmatrix`. Their layouts are in cuda/ptx/matrices.h."""

import re
from collections.abc import Sequence

from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.syntax import BITS, Unsupported

instruction = Handlers()

_SHAPE = re.compile(r"m(\d+)n(\d+)k(\d+)")


@instruction("mma")
def mma(op: Op) -> str:
    shape, layouts = _shape(op), (op.need("row", "col"), op.need("row", "col"))
    d, a, b, c = op.type(), op.type(), op.type(), op.type()
    if (shape, a) == ((8, 8, 4), "f16"):
        columns = ", ".join(str(layout == "col").lower() for layout in layouts)
        return _multiply(op, f"multiply_in_quads<{columns}, {_elements(c, d)}>", "b32")
    if shape[:2] == (16, 8) and c == d == "f32" and (a, shape[2]) in (("f16", 8), ("f16", 16), ("bf16", 16)):
        return _multiply_quickly(op, a, shape[2])
    return _multiply_any(op, shape, a, b, c, d)


@instruction("wmma")
def wmma(op: Op) -> str:
    action, shape = op.need("load", "store", "mma"), _shape(op)
    if action != "mma":
        return _move_fragment(op, action, shape)
    op.take("row", "col"), op.take("row", "col")  # a fragment is the same however it was loaded
    d, *types = (op.type() for _ in range(sum(modifier in BITS for modifier in op.modifiers)))
    a, b, c = types if len(types) == 3 else ("f16", "f16", *types)
    return _multiply_any(op, shape, a, b, c, d)


@instruction("ldmatrix")
def load_matrix(op: Op) -> str:
    op.need("sync"), op.need("aligned"), op.need("m8n8"), op.need("b16"), op.need("x1", "x2", "x4")
    registers, transposed = op.elements(0), int(bool(op.take("trans")))
    load = f"load_matrices<{len(registers)}>({transposed}, r, {op.pointer(1, op.space())});"
    return f"{{ u32 r[4]; {load} {_unpack(op, registers, 'b32')} }}"


@instruction("movmatrix")
def transpose_matrix(op: Op) -> str:
    op.need("sync"), op.need("aligned"), op.need("m8n8"), op.need("trans"), op.need("b16")
    return op.compute("b32", ["b32"], "transpose({a})")


def _shape(op: Op) -> tuple[int, ...]:
    op.need("sync"), op.take("aligned")
    match = _SHAPE.fullmatch(op.need(*filter(_SHAPE.fullmatch, op.modifiers)))
    assert match
    return tuple(map(int, match.groups()))


def _elements(*types: str) -> str:
    return ", ".join(f"element::{type_name.upper()}" for type_name in types)


def _multiply_any(op: Op, shape: Sequence[int], a: str, b: str, c: str, d: str) -> str:
    if op.take("popc") and op.need("and", "xor") == "xor":
        a = "b1_xor"
    if op.take("satfinite") and d == "s32":
        d = "s32_saturated"
    op.take("rn")
    counts = ", ".join(str(len(op.elements(index))) for index in (1, 2))
    function = f"multiply<{', '.join(map(str, shape))}, {counts}, {_elements(a, b, c, d)}>"
    return _multiply(op, function, "b64" if a == "f64" else "b32")


def _multiply(op: Op, function: str, word: str) -> str:
    """Each lane hands over its registers of A, B and C, and gets those of D in their place."""
    if len(op.operands) != 4:
        raise Unsupported
    given, results = [each for index in (1, 2, 3) for each in op.elements(index)], op.elements(0)
    array = f"u{BITS[word]} r[{max(len(given), len(results))}] = {_pack(op, given, word)};"
    return f"{{ {array} emu_collective(ALL_LANES, {function}, r); {_unpack(op, results, word)} }}"


def _multiply_quickly(op: Op, element: str, k: int) -> str:
    """The forms that the runtime has for the other front end."""
    a, b = (_pack(op, op.elements(index), "b32") for index in (1, 2))
    arrays = f"const u32 a[4] = {a}, b[2] = {b}; f32 r[] = {_pack(op, op.elements(3), 'f32')};"
    call = f"emu_mma(emu::Op::mma_k{k}_{'fp16' if element == 'f16' else element}, r, a, b[0], b[1]);"
    return f"{{ {arrays} {call} {_unpack(op, op.elements(0), 'f32')} }}"


def _move_fragment(op: Op, action: str, shape: Sequence[int]) -> str:
    (m, n, k), matrix, layout = shape, op.need("a", "b", "c", "d"), op.need("row", "col")
    space, type_name, stores = op.space(), op.type(), action == "store"
    lines, length = {"a": (m, k), "b": (n, k)}.get(matrix, (m, n))
    along = (layout == "col") == (matrix == "b")
    registers, word = op.elements(int(stores)), "b64" if type_name == "f64" else "b32"
    stride = op.read(2, "u32") if len(op.operands) == 3 else length if along else lines
    run = max(32 // BITS[type_name], 1) if matrix in "ab" else 2
    function = f"move_fragment<{int(stores)}, {lines}, {length}, {BITS[type_name]}, {run}, {int(along)}>"
    misaligned = op.fail(
        "misaligned access: wmma needs a pointer and a stride that are multiples of 16 bytes"
    )
    move = f"if (!{function}(r, {op.pointer(int(not stores), space)}, {stride})) {misaligned}"
    if stores:
        return f"{{ u{BITS[word]} r[] = {_pack(op, registers, word)}; {move} }}"
    # A fragment of halves has eight registers, however few it needs. The rest repeat them.
    needed = lines * length * BITS[type_name] // (32 * BITS[word])
    writes = (op.write(each, word, f"r[{index % needed}]") for index, each in enumerate(registers))
    return f"{{ u{BITS[word]} r[{needed}]; {move} {' '.join(writes)} }}"


def _pack(op: Op, registers: Sequence[str], type_name: str) -> str:
    return f"{{{', '.join(op.read(each, type_name) for each in registers)}}}"


def _unpack(op: Op, registers: Sequence[str], type_name: str) -> str:
    return " ".join(op.write(each, type_name, f"r[{index}]") for index, each in enumerate(registers))
