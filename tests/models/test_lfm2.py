"""The convolution's state lives in the blocks, so nothing that the engine does with them may show."""

import numpy as np
import pytest

from cupyengine.config.sampling_params import BeamSearchParams
from cupyengine.registry.discovery import Registry
from tests.models.answers import check_outputs, output_logprobs, prompt_logprobs, scored
from tests.tiny import decode_graphs, expected_rows, tiny_llm

ALLOCATORS = [entry.variant for entry in Registry().entries("allocator")]
every_allocator = pytest.mark.parametrize("allocator", ALLOCATORS, ids=lambda variant: variant.name)
both_widths = pytest.mark.parametrize("name", ["lfm2", "lfm2_older"])  # 3 and 4

BLOCK = 5  # no multiple of either ring's length


def hybrid(name, allocator, **options):
    return tiny_llm(
        name,
        allocator=allocator.name,
        **{"block_size": BLOCK, "max_model_len": 85, "num_blocks": 256} | options,
    )


def in_one_pass(llm, text):
    """The log-probabilities of a text that is one chunk, for which no ring is read."""
    return prompt_logprobs(llm.generate(text, scored(max_tokens=1, prompt_logprobs=0), use_tqdm=False)[0])


@both_widths
@every_allocator
@pytest.mark.parametrize("chunk", [1, 2, 3, 7])
def test_chunks_and_prefix_hits(name, allocator, chunk):
    llm = hybrid(name, allocator, max_num_batched_tokens=chunk, max_num_seqs=min(chunk, 3))
    rows = expected_rows(name)[:4]
    first = check_outputs(llm, rows)
    assert [result.num_cached_tokens for result in first] == [0, 0, 0, 0]
    for _ in range(2):  # the second hit finds the shared rings as the first did
        hits = [result.num_cached_tokens for result in check_outputs(llm, rows[1:])]
        assert hits == ([5, 15, 30] if allocator.caches_prefixes else [0, 0, 0])


@both_widths
@pytest.mark.parametrize("allocator", [a for a in ALLOCATORS if a.caches_prefixes], ids=lambda a: a.name)
def test_a_hit_on_blocks_that_decoding_filled(name, allocator):
    llm, row = hybrid(name, allocator), expected_rows(name)[2]
    check_outputs(llm, [row])
    (result,) = llm.generate(row["prompt"] + row["output"][:10], scored(max_tokens=2), use_tqdm=False)
    assert result.num_cached_tokens == 25
    assert list(result.outputs[0].token_ids) == row["output"][10:]
    np.testing.assert_allclose(output_logprobs(result.outputs[0]), row["float32"][-2:], rtol=0, atol=2e-3)


@both_widths
@every_allocator
def test_forks(name, allocator):
    results = check_outputs(hybrid(name, allocator), expected_rows(name), n=3)
    assert [len(result.outputs) for result in results] == [3] * 5


@both_widths
@every_allocator
def test_forks_that_part_ways(name, allocator):
    """Greedy forks all write the same rows, which would hide a ring that they still share."""
    llm, prompt = hybrid(name, allocator), expected_rows(name)[3]["prompt"]
    (result,) = llm.generate(prompt, scored(n=3, temperature=1.5, seed=3), use_tqdm=False)
    assert len({tuple(sample.token_ids) for sample in result.outputs}) == 3
    for sample in result.outputs:
        expected = in_one_pass(llm, prompt + list(sample.token_ids))[-12:]
        np.testing.assert_allclose(output_logprobs(sample), expected, rtol=0, atol=1e-4)


@every_allocator
def test_beams_fork_in_the_middle_of_a_block(allocator):
    llm, prompt = hybrid("lfm2_older", allocator), expected_rows("lfm2_older")[1]["prompt"]
    (result,) = llm.beam_search(prompt, BeamSearchParams(beam_width=3, max_tokens=9, ignore_eos=True))
    assert len(result.sequences) == 3
    for beam in result.sequences:
        assert beam.cum_logprob == pytest.approx(sum(in_one_pass(llm, beam.tokens)[-9:]), abs=1e-3)


@both_widths
@every_allocator
@pytest.mark.parametrize("n", [1, 2])
def test_preemption(name, allocator, n):
    """`contiguous` reserves a whole sequence, so it queues where the others preempt."""
    llm = hybrid(name, allocator, num_blocks=16, max_model_len=46)
    check_outputs(llm, expected_rows(name)[:4], n=n)
    assert (llm.stats()["preemptions"] > 0) == (allocator.name != "contiguous")


@pytest.mark.parametrize("conv", ["reference", "naive", "fused"])
def test_each_conv_variant(conv):
    llm = tiny_llm("lfm2", conv=conv, max_num_batched_tokens=23)
    check_outputs(llm, expected_rows("lfm2"))
    assert (llm.stats()["options"]["conv"], llm.stats()["options"]["block_size"]) == (conv, 64)


def test_graph_replay_equals_eager(device):
    """Bit for bit, while batch sizes change, requests stop early and sequences are preempted."""
    rng = np.random.default_rng(0)
    prompts = [rng.integers(2, 301, length).tolist() for length in rng.integers(1, 16, 21)]
    prompts[0] *= 140 // len(prompts[0])  # long enough to be split
    stops = list(range(0, 301, 25))
    params = [
        scored(
            max_tokens=8 + index, temperature=index % 2, seed=index, stop_token_ids=stops * (index % 3 == 1)
        )
        for index in range(len(prompts))
    ]
    options = {"linear": "skinny", "attention": {"name": "flash", "chunk": 128}, "allocator": "paged"}
    options |= {"device": device.name, "block_size": 16, "num_blocks": 31, "max_num_seqs": 19}
    runs, stats = [], []
    for eager in (True, False):
        llm = tiny_llm("lfm2", dtype="auto", enforce_eager=eager, **options)
        samples = [result.outputs[0] for result in llm.generate(prompts, params, use_tqdm=False)]
        runs.append([(sample.token_ids, sample.finish_reason, output_logprobs(sample)) for sample in samples])
        stats.append(llm.stats())
    assert runs[0] == runs[1]
    assert {reason for _, reason, _ in runs[1]} == {"stop", "length"}
    assert stats[0]["graph_replays"] == 0 < stats[1]["graph_replays"]
    assert stats[1]["preemptions"] > 0
    assert {4, 8, 16, 19} <= set(decode_graphs(llm))
