"""The plugins in examples/toolkit, each of which only NVIDIA's compiler takes."""

import shutil

import pytest

from tests.commands import EXAMPLES, edit, needs_nvrtc, needs_sanitizer, place
from tests.tiny import expected_rows, greedy, tiny_llm, tokens_of

pytestmark = [pytest.mark.slow, needs_nvrtc]

TOOLKIT = EXAMPLES / "toolkit"
KINDS = {"mma": "linear", "wmma": "linear", "groups": "norm", "cub": "norm", "pipeline": "activation"}


@needs_sanitizer
@pytest.mark.parametrize("name", KINDS)
def test_passes_check(cli, name):
    ran = cli("check", TOOLKIT / f"{name}.py", "--device", "cpu")
    ran.expect(0, f"PASS {KINDS[name]}/{name}", "NVIDIA's compiler (PTX)")
    assert "needs a GPU" not in ran.out


@pytest.mark.parametrize("name", KINDS)
def test_serves_a_model(name):
    kind, rows = KINDS[name], expected_rows()[:2]
    chosen = {"linear": name} if kind == "linear" else {"linear": "library", "ops": {kind: name}}
    llm = tiny_llm(
        plugins=[TOOLKIT / f"{name}.py"], dtype="float16" if kind == "linear" else "float32", **chosen
    )
    outputs = llm.generate([{"prompt_token_ids": row["prompt"]} for row in rows], greedy(4))
    assert tokens_of(outputs) == [row["output"][:4] for row in rows]


# What is left out, and then the finding, its variable and its line.
OMISSIONS = {
    "mma": ("__syncthreads();  // every warp is done", "race", "`x_tile`", "tile[i / DEPTH][i % DEPTH] ="),
    "wmma": ("__syncthreads();  // both warps are done", "race", "`tiles`", "wmma::load_matrix_sync(a"),
    "groups": ("block.sync();  // every warp's sum", "race", "`warp_sums`", "= value;"),
    "cub": ("__syncthreads();  // the total", "race", "`total`", "total = value"),
    "pipeline": ("__pipeline_wait_prior(1);", "missing wait", "`stages`", "const float gate ="),
}


@needs_sanitizer
@pytest.mark.parametrize("name", KINDS)
def test_a_missing_barrier_or_wait_is_found(cli, name):
    omitted, finding, variable, line = OMISSIONS[name]
    shutil.copytree(TOOLKIT, ".", dirs_exist_ok=True)
    edit(f"{name}.cu", omitted, "//")
    ran = cli("check", f"{name}.py", "--device", "cpu")
    ran.expect(1, f"FAIL {KINDS[name]}/{name}", finding, variable, place(f"{name}.cu", line))
