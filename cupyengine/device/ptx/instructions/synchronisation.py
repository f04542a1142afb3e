"""Barriers, the operations of a warp, asynchronous copies and mbarriers. The emulator's runtime does them."""

import zlib

from cupyengine.device.ptx.instructions.memory import CACHE_HINTS
from cupyengine.device.ptx.instructions.op import Handlers, Op
from cupyengine.device.ptx.operands import c_type

instruction = Handlers()

_REDUCTIONS = ("add", "and", "or", "xor", "min", "max")


@instruction("bar", "barrier")
def barrier(op: Op) -> str:
    if op.take("warp"):
        op.need("sync")
        return f"emu_ballot({op.read(0, 'u32')}, 0);"
    op.take("cta")
    kind, aligned = op.need("sync", "arrive", "red"), op.take("aligned") or op.opcode == "bar"
    reduction = op.need("popc", "and", "or") if kind == "red" else ""
    name, *threads = op.operands[1:-1] if reduction else op.operands
    vote = "!" * (reduction == "and") + op.read(-1, "pred") if reduction else "0"
    if name == "0" and not threads:
        # All threads must come to an aligned barrier by the same line. Copies of that line count as one.
        line = zlib.crc32(repr(op.frames[:1]).encode()) >> 1 if aligned and op.unit.sanitized else 0
        votes = f"emu_barrier({vote}, {line})"
    else:
        count = op.read(threads[0], "u32") if threads else "threads_in_whole_warps()"
        votes = f"emu_named_barrier({op.read(name, 'u32')}, {count}, {int(kind != 'arrive')}, {vote})"
    if not reduction:
        return f"{votes};"
    return op.write(0, op.type(), votes + {"popc": "", "and": " == 0", "or": " != 0"}[reduction])


@instruction("shfl")
def shuffle(op: Op) -> str:
    op.need("sync"), op.need("b32")
    mode, (result, *in_range) = op.need("up", "down", "bfly", "idx"), op.elements(0)
    value, by, limits, mask = (op.read(index, "u32") for index in range(1, 5))
    shuffled = f"(u32)emu_shuffle({mask}, {value}, emu::Shuffle::index, from < 0 ? lane() : from, 32)"
    writes = [op.write(result, "u32", shuffled), *(op.write(each, "pred", "from >= 0") for each in in_range)]
    return f"{{ const int from = lane_{mode}({by}, {limits}); {' '.join(writes)} }}"


@instruction("vote")
def vote(op: Op) -> str:
    op.need("sync")
    formula = {
        "ballot": "emu_ballot({b}, {a})",
        "any": "emu_ballot({b}, {a}) != 0",
        "all": "emu_ballot({b}, !{a}) == 0",
        "uni": "(emu_ballot({b}, {a}) == 0) | (emu_ballot({b}, !{a}) == 0)",
    }[op.need("ballot", "any", "all", "uni")]
    return op.compute(op.type(), ["pred", "u32"], formula)


@instruction("activemask")
def active_mask(op: Op) -> str:
    return op.compute(op.type(), [], "emu_ballot(0, 1)")


@instruction("match")
def match(op: Op) -> str:
    op.need("sync")
    mode, mask, (result, *alike) = op.need("any", "all"), op.read(2, "u32"), op.elements(0)
    same = f"const u32 same = match({mask}, {op.read(1, op.type())}, {int(mode == 'all')});"
    writes = [op.write(result, "u32", "same"), *(op.write(each, "pred", "same != 0") for each in alike)]
    return f"{{ {same} {' '.join(writes)} }}"


@instruction("redux")
def reduce(op: Op) -> str:
    op.need("sync")
    type_name = op.need("b32", "u32", "s32")
    return op.compute(
        type_name,
        [type_name, "u32"],
        f"reduce<{c_type(type_name)}, {op.need(*_REDUCTIONS).title()}>({{b}}, {{a}})",
    )


@instruction("nanosleep")
def sleep(op: Op) -> str:
    op.type()
    return "emu_poll();"


@instruction("griddepcontrol")
def order_grids(op: Op) -> str:
    """A launch starts only when the one before it has ended, so only the sanitizer cares."""
    waits = op.need("wait", "launch_dependents") == "wait"
    return "emu_waits_for_earlier_kernels();" * (waits and op.unit.sanitized)


@instruction("cp")
def copy(op: Op) -> str:
    op.need("async")
    kind = op.need("ca", "cg", "commit_group", "wait_group", "wait_all", "mbarrier")
    if kind == "commit_group":
        return "emu_cp_async_commit();"
    if kind == "wait_group":
        return f"emu_cp_async_wait({op.read(0, 'u32')});"
    if kind == "wait_all":
        return "emu_cp_async_commit(); emu_cp_async_wait(0);"
    if kind == "mbarrier":
        op.need("arrive"), op.need("b64")
        return f"emu_mbarrier_arrive_on_copies({op.pointer(0, op.space())}, {int(bool(op.take('noinc')))});"
    has_policy = "L2::cache_hint" in op.modifiers
    op.drop(*CACHE_HINTS)
    size = source_size = op.read(2, "u32")
    if len(op.operands) - has_policy == 4:  # how much to read, or a predicate that says to read nothing
        register = op.names.register(op.operands[3].lstrip("!"), op.scope)
        ignores = register and register[1] == "bool"
        source_size = f"{op.read(3, 'pred')} ? 0 : {size}" if ignores else op.read(3, "u32")
    return f"emu_cp_async({op.pointer(0, op.space())}, {op.pointer(1, op.space())}, {source_size}, {size});"


@instruction("mbarrier")
def mbarrier(op: Op) -> str:
    """The state that an arrival returns is opaque. Here its lowest bit is the parity of its phase."""
    kind = op.need("init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count")
    op.need("b64"), op.take("release", "acquire"), op.take("cta"), op.take("noComplete"), op.take("parity")
    space = op.space()
    if kind == "pending_count":
        return op.compute("u32", ["u64"], "{a} >> 1")
    if kind in ("init", "inval"):
        count = op.read(1, "u32") if kind == "init" else "0"
        at = op.pointer(0, space)
        return f"emu_writes({at}, 8, false); " * op.unit.sanitized + f"emu_mbarrier_init({at}, {count});"
    at, given = op.pointer(1, space), op.read(2, "u32") if len(op.operands) > 2 else "1"
    if kind.endswith("wait"):
        return op.write(0, "pred", f"emu_mbarrier_test({at}, {given})")
    return op.write(0, "u64", f"emu_mbarrier_arrive({at}, {given}, {int(kind == 'arrive_drop')})")
