"""Each fault is put into a working plugin, and `check` must fail with a message that points at the cause."""

import shlex

import pytest

from cupyengine.paths import CUDA_DIR, PLUGINS_DIR
from tests.commands import FLOAT32, copy, declare, edit, needs_sanitizer, place

V_ROW = "v_blocks + kv_offset(table[key / BLOCK_SIZE], kv_head, key)"
K_ROW = "k_blocks + kv_offset(table[key / BLOCK_SIZE], kv_head, key)"
END = "min(positions[token] + 1, kv_lens[seq])"
STORE = "out[own] = from_float<scalar_t>(total > 0 ? result / total : 0.0f);"


def fault(name, edits, says, at=None, *, quick=False):
    return pytest.param(edits, says, at, id=name, marks=() if quick else pytest.mark.slow)


IN_THE_KERNEL = [
    fault(
        "missing barrier before a read",
        ("__syncthreads();  // the whole query", "//"),
        "is a __syncthreads()",
        "query[thread] =",
        quick=True,
    ),
    fault(
        "missing barrier before a write",
        ("__syncthreads();  // every thread has read", "//"),
        "race: thread",
        "scores[thread] =",
    ),
    fault(
        "barrier in a branch",
        (
            "      scores[thread] = score;\n    }\n    __syncthreads();",
            "      scores[thread] = score;\n__syncthreads();}",
        ),
        "never reach",
        "__syncthreads();}",
    ),
    fault(
        "ignored block table",
        (
            K_ROW,
            K_ROW.replace("table[", "(").replace("]", ")"),
            V_ROW,
            V_ROW.replace("table[", "(").replace("]", ")"),
        ),
        "the block table is ignored",
        quick=True,
    ),
    fault("dropped last block", (END, f"{END} / BLOCK_SIZE * BLOCK_SIZE"), "the last block, which is partly"),
    fault(
        "causal mask one too long",
        (
            END,
            "min(positions[token] + 2, kv_lens[seq])",
            "first_visible(end - 1)",
            "first_visible(positions[token])",
        ),
        "the causal mask is off by one: a query sees",
    ),
    fault(
        "causal mask one too short",
        (END, "positions[token]", "first_visible(end - 1)", "first_visible(end)"),
        "the causal mask is off by one: a query misses",
    ),
    fault("ignored window", ("first_visible(end - 1)", "0"), "the sliding window is ignored"),
    fault("no scale", (" * scale;", ";"), "not scaled"),
    fault("wrong KV head", ("head / GROUP", "head % NUM_KV_HEADS"), "must read h / group"),
    fault(
        "KV heads taken for a power of two",
        ("head / GROUP", "head / GROUP & (NUM_KV_HEADS - 1)"),
        "num_kv_heads=5-head_dim=64-kv_lens=1\n",
        quick=True,
    ),
    fault("all zeros", (STORE, "out[own] = 0;"), "it is all zeros"),
    fault("no output", (STORE, ""), "No thread read or wrote `v_blocks` or `out`"),
    fault("changed input", (STORE, STORE + "((scalar_t*)q)[own] = 0;"), "`q` is an input, but was changed"),
    fault("write past the end", ("out[own] =", "out[own + 1] ="), "out-of-bounds write", "out[own + 1]"),
    fault(
        "unwritten scores",
        ("if (thread < count)", "if (thread < count - 1)"),
        "unwritten shared",
        "= scores[i]",
    ),
    fault(
        "heads overwrite each other",
        ("out[own] =", "out[thread] ="),
        "race between thread blocks",
        "out[thread]",
    ),
    fault("endless loop", ("first += TILE", "first += 0"), "endless loop"),
    fault("does not compile", ("float score = 0;", "float score = zero;"), "does not compile", "= zero;"),
]


@pytest.fixture
def attention(cli):
    cli("new", "attention", "mine").expect(0)
    declare("mine.py", FLOAT32)


@needs_sanitizer
@pytest.mark.parametrize(("edits", "says", "at"), IN_THE_KERNEL)
def test_in_an_attention_kernel(cli, attention, edits, says, at):
    edit("mine.cu", *edits)
    limit = ("--timeout", 1) if says == "endless loop" else ()
    ran = cli("check", "mine.py", *limit).expect(
        1, "FAIL attention/mine", "Smallest failing case: float32-", says
    )
    assert at is None or place("mine.cu", at) in ran.out


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize(
    ("cast", "says"), [("int", "overflowed 32 bits; compute"), ("unsigned", "overflowed 32 bits; use")]
)
def test_32_bit_offset(cli, attention, cast, says):
    declare("mine.py", "decode_only = True")
    edit("mine.cu", K_ROW, K_ROW.replace("kv_offset", f"({cast})kv_offset"))
    cli("check", "mine.py").expect(1, says)


@needs_sanitizer
@pytest.mark.slow
def test_missing_wait(cli):
    for header in (CUDA_DIR / "attention").glob("*.cuh"):
        copy(header)
    edit(copy(CUDA_DIR / "attention/flash_decode.cu", "mine.cu"), "wait_copies<STAGES - 1>();", "")
    plugin = copy(PLUGINS_DIR / "attention/flash.py", "mine.py")
    edit(plugin, 'name = "flash"', 'name = "mine"', '"attention/flash_decode.cu"', '__file__[:-2] + "cu"')
    cli("check", "mine.py").expect(
        1, "missing wait", f"(from {place('mine.cu', 'add_code_scores(scores[0]')})"
    )


@needs_sanitizer
@pytest.mark.slow
def test_lengths_frozen_in_a_graph(cli, attention):
    edit(
        "mine.cu",
        "float scale)",
        "float scale, int first_length)",
        "kv_lens[seq])",
        "seq ? kv_lens[seq] : first_length)",
    )
    edit("mine.py", "self.spec.scale)", "self.spec.scale, int(batch.host_kv_lens[0]))")
    cli("check", "mine.py").expect(1, "after a graph's replay on new inputs")


@needs_sanitizer
@pytest.mark.slow
def test_flipped_filter(cli):
    cli("new", "conv1d", "mine")
    edit("mine.cu", "taps[k]) *", "taps[num_taps - 1 - k]) *")
    cli("check", "mine.py").expect(1, "the filter is flipped")


@needs_sanitizer
@pytest.mark.slow
def test_convolution_that_forgets_its_state(cli):
    cli("new", "conv", "mine")
    edit("mine.cu", "ring(position) = input;", "")
    cli("check", "mine.py").expect(1, "is unwritten or not finite", "No thread read or wrote `rings`")


IN_PYTHON = {
    "leaked block": (
        "allocator",
        ("    def fork(", "    def release(self, seq):\n        del self.tables[seq.id]\n\n    def fork("),
        "blocks have leaked",
    ),
    "fork without a copy": (
        "allocator",
        ("return [(self.tables[parent.id][full], table[full])]", "return []"),
        "fork must share or copy",
    ),
    "fork without a reference": ("allocator", ("self.pool.share(block)", "pass"), "counted as free"),
    "evicts a block in use": (
        "eviction",
        ("self.cold.pop(block, None)", "pass"),
        "returned a block that a sequence holds",
    ),
}


@pytest.mark.parametrize(("kind", "edits", "says"), IN_PYTHON.values(), ids=IN_PYTHON)
def test_in_an_allocator(cli, kind, edits, says):
    cli("new", kind, "mine")
    edit("mine.py", *edits)
    ran = cli("check", "mine.py").expect(1, says)
    assert 1 <= ran.out.count("admit(") <= 4  # of the dozens in a run before it is shrunk


@needs_sanitizer
@pytest.mark.slow
def test_the_repeat_command_repeats_the_smallest_failure(cli):
    cli("new", "conv1d", "mine")
    declare("mine.py", FLOAT32)
    edit("mine.cu", "float sum = 0;", "float sum = length > 1000;")
    first = cli("check", "mine.py").expect(1, "signals=2-length=1024", "first at [0, 0]")
    command = shlex.split(first.out.partition("Repeat it with: ")[2].splitlines()[0])
    assert cli(*command[1:]) == first
