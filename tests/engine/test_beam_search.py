"""Beam search against the textbook loop, which scores each beam from scratch."""

from functools import cache

import pytest

from cupyengine import BeamSearchParams
from tests.cache.helpers import ALLOCATORS
from tests.engine.test_sharing import computed_tokens
from tests.tiny import blocks_in_use, expected_rows, greedy, tiny_llm

WIDTH, LENGTH = 3, 6
PARAMS = BeamSearchParams(beam_width=WIDTH, max_tokens=LENGTH, ignore_eos=True)


def prompts_of(model):
    return [tuple(row["prompt"]) for row in expected_rows(model)[1:3]]


@cache
def textbook(model, prompt, eos=None, length_penalty=1.0):
    llm, beams, ended = tiny_llm(model, allocator="paged", max_num_seqs=1), [(0.0, list(prompt))], []
    for _ in range(LENGTH):
        longer = []
        for total, tokens in beams:
            for token, entry in (
                llm.generate(tokens, greedy(1, logprobs=2 * WIDTH))[0].outputs[0].logprobs[0].items()
            ):
                (ended if token == eos else longer).append((total + entry.logprob, [*tokens, token]))
        beams = sorted(longer, reverse=True)[:WIDTH]
    return sorted(
        ended + beams, key=lambda beam: -beam[0] / (len(beam[1]) - (beam[1][-1] == eos)) ** length_penalty
    )[:WIDTH]


def assert_same(output, expected):
    assert [found.tokens for found in output.sequences] == [tokens for _, tokens in expected]
    totals = [found.cum_logprob for found in output.sequences]
    assert totals == pytest.approx([total for total, _ in expected], abs=1e-4)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *(("llama", {"allocator": name}) for name in ALLOCATORS),
        ("lfm2", {}),
        ("llama", {"max_num_seqs": 2}),
        ("llama", {"num_blocks": 6, "max_num_batched_tokens": 5}),
        ("lfm2", {"num_blocks": 8, "allocator": "paged"}),
        ("llama", {"num_blocks": 8, "allocator": "contiguous"}),
    ],
    ids=str,
)
def test_the_beams_are_the_textbooks_whatever_the_room(model, options):
    llm = tiny_llm(model, block_size=4, max_model_len=32, **options)
    for prompt, output in zip(prompts_of(model), llm.beam_search(prompts_of(model), PARAMS), strict=True):
        assert_same(output, textbook(model, prompt))
    assert blocks_in_use(llm) == 0
    assert not llm._engine.busy


def test_one_beam_is_transformers_greedy_answer():
    row = expected_rows()[3]
    params = BeamSearchParams(beam_width=1, max_tokens=12, ignore_eos=True)
    (best,) = tiny_llm().beam_search({"prompt_token_ids": row["prompt"]}, params)[0].sequences
    assert best.tokens == row["prompt"] + row["output"]
    assert best.cum_logprob == pytest.approx(sum(row["float32"][-12:]), abs=1e-4)
    assert (best.finish_reason, len(best.logprobs)) == ("length", 12)


@pytest.mark.parametrize("length_penalty", [1.0, 3.0])
def test_a_beam_that_ends_competes_with_the_longer_ones(length_penalty):
    prompt, eos, llm = prompts_of("llama")[0], expected_rows()[1]["output"][2], tiny_llm()
    object.__setattr__(llm._engine.input_processor, "eos_ids", frozenset([eos]))
    params = BeamSearchParams(beam_width=WIDTH, max_tokens=LENGTH, length_penalty=length_penalty)
    (output,) = llm.beam_search([prompt], params)
    assert_same(output, textbook("llama", prompt, eos, length_penalty))
    reasons = [found.finish_reason for found in output.sequences]
    assert reasons == ["stop" if found.tokens[-1] == eos else "length" for found in output.sequences]
    assert "stop" in reasons or length_penalty > 1


def test_beams_share_their_past_and_compute_a_token_each():
    llm = tiny_llm(allocator="paged", block_size=4)
    counts = computed_tokens(llm)
    llm.beam_search(expected_rows()[2]["prompt"], PARAMS)
    assert counts == [16] + [WIDTH] * (LENGTH - 1)
    assert llm._engine.scheduler.stats.kv_usage.peak_blocks <= 4 + 2 * WIDTH


def test_text_begins_with_the_prompt_and_the_search_ends_at_max_model_len():
    (output,) = tiny_llm(max_model_len=10).beam_search("Hello", PARAMS)
    assert [(found.text[:5], len(found.tokens)) for found in output.sequences] == [("Hello", 10)] * WIDTH


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="beam_width: must be less than or equal to 64"):
        BeamSearchParams(beam_width=65, max_tokens=1)
    with pytest.raises(ValueError, match="takes a BeamSearchParams"):
        tiny_llm().beam_search("Hello", greedy())
