"""A cache format in the engine, against transformers with its keys and values rounded alike."""

import json

import numpy as np
import pytest

from cupyengine.errors import InputError
from tests.models.answers import LIMIT, output_logprobs, prompt_logprobs, scored
from tests.tiny import FIXTURES, tiny_llm

ANSWERS = json.loads((FIXTURES / "kv_formats.json").read_text())
PROMPT = ANSWERS["prompt"]
FORMATS = ("fp8", "int8")
REFERENCES = {"attention": "reference", "ops": {"rope": "reference", "block_copy": "reference"}}


def samples(llm, prompt, **params):
    (result,) = llm.generate(prompt, scored(**params), use_tqdm=False)
    return [output_logprobs(sample) for sample in result.outputs]


@pytest.mark.parametrize("variants", [{}, REFERENCES], ids=["kernels", "references"])
@pytest.mark.parametrize("name", FORMATS)
def test_matches_transformers(device, name, variants):
    llm = tiny_llm(kv_cache_dtype=name, device=device.name, max_num_batched_tokens=11, **variants)
    (result,) = llm.generate(PROMPT, scored(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    np.testing.assert_allclose(prompt_logprobs(result), ANSWERS[name], rtol=0, atol=LIMIT)
    assert np.abs(np.subtract(ANSWERS[name], ANSWERS["auto"])).max() > 4 * LIMIT
    assert llm.stats()["options"]["kv_cache_dtype"] == name


@pytest.mark.parametrize("variants", [{}, REFERENCES], ids=["kernels", "references"])
def test_forks_and_prefix_hits_carry_every_plane(variants):
    llm = tiny_llm(kv_cache_dtype="int8", **variants)
    (alone,) = samples(llm, PROMPT[:39], max_tokens=4)
    forks = samples(llm, PROMPT[:39], max_tokens=4, n=3)
    np.testing.assert_allclose(forks, [alone] * 3, rtol=0, atol=LIMIT)
    assert llm.stats()["cached_tokens"] == 32


@pytest.mark.slow
def test_a_format_adds_no_launch_to_a_graph(device):
    llm = tiny_llm(dtype="float16", device=device.name, linear="skinny", kv_cache_dtype="int8")
    assert np.isfinite(samples(llm, PROMPT[:5], max_tokens=3)).all()
    stats = llm.stats()
    assert (stats["options"]["attention"], stats["graph_replays"]) == ("flash", 3)
    assert stats["launches_per_decode_step"] == 5 * 2 + 6 + 1  # the last is for log-probabilities


@pytest.mark.parametrize(("name", "row_bytes"), [("auto", 4 * 64), ("fp8_e4m3", 64), ("int8", 64 + 4)])
def test_the_same_memory_holds_more_blocks(monkeypatch, cpu, name, row_bytes):
    monkeypatch.setattr(type(cpu), "cache_budget", lambda self, utilization: 2**20)
    llm = tiny_llm(kv_cache_dtype=name, num_blocks="auto")
    token_bytes = 2 * 2 * row_bytes  # keys and values, in two layers of one KV head
    assert llm.stats()["kv_bytes_per_token"] == token_bytes
    assert llm.stats()["options"]["num_blocks"] == 2**20 // (16 * token_bytes)
    held = sum(array.nbytes for array in llm._loaded.runner.model.cache.arrays.values())
    assert 2**20 - 16 * token_bytes < held <= 2**20


def test_a_hybrid_keeps_its_convolutions_state_beside_a_format():
    llm = tiny_llm("lfm2", kv_cache_dtype="int8")
    np.testing.assert_allclose(*samples(llm, PROMPT[:9], max_tokens=3, n=2), rtol=0, atol=LIMIT)
    assert llm.stats()["kv_bytes_per_token"] == 2 * 68 + 3 * 2 * 48 * 4 // 64


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ("fp8_e5m2", "unknown kv_format variant 'fp8_e5m2'"),
        ({"name": "int8", "group": 32}, "unknown option 'group'"),
    ],
)
def test_refused_by_name(wanted, message):
    with pytest.raises(InputError, match=message):
        tiny_llm(kv_cache_dtype=wanted)
