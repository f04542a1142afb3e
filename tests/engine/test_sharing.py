"""No allocator changes a token, and the sharing ones compute a common prefix once."""

import pytest

from cupyengine import SamplingParams
from tests.cache.helpers import ALLOCATORS, EVERY, SHARING, label
from tests.tiny import blocks_in_use, expected_rows, greedy, tiny_llm, tokens_of

ROWS = expected_rows()
ONE_BLOCK, LONG = ROWS[2], ROWS[3]  # prompts of 16 and 33 tokens
INDEXES = sorted({wanted["name"] for wanted in SHARING})
every_index = pytest.mark.parametrize("allocator", INDEXES)


@pytest.mark.parametrize("model", ["llama", "lfm2"])
@pytest.mark.parametrize("allocator", EVERY, ids=label)
def test_hits_forks_chunks_and_preemption_give_transformers_tokens(model, allocator):
    """A prompt that goes on with part of its own answer shares a prefix, and has the rest as its answer."""
    rows = expected_rows(model)[1:4]
    cases = [(row["prompt"] + row["output"][:cut], row["output"][cut:]) for cut in (0, 5) for row in rows]
    llm = tiny_llm(
        model, allocator=allocator, block_size=4, num_blocks=16, max_model_len=48, max_num_batched_tokens=11
    )
    outputs = llm.generate([prompt for prompt, _ in cases], [greedy(len(rest), n=2) for _, rest in cases])
    assert [[sample.token_ids for sample in output.outputs] for output in outputs] == [
        [rest, rest] for _, rest in cases
    ]
    stats = llm.stats()
    assert (stats["cached_tokens"] > 0) == (allocator in SHARING)
    assert (stats["preemptions"] > 0) != label(allocator).startswith("contiguous")
    assert blocks_in_use(llm) == 0


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_seeded_request_samples_the_same_in_any_batch(allocator):
    params = SamplingParams(n=3, seed=5, top_k=20, max_tokens=8, ignore_eos=True, repetition_penalty=1.3)
    alone = tiny_llm(allocator="paged", max_num_seqs=1).generate(LONG["prompt"], params)[0]
    llm = tiny_llm(allocator=allocator, block_size=4, num_blocks=48, max_model_len=64)
    among = llm.generate([LONG["prompt"], ROWS[1]["prompt"], LONG["prompt"]], [greedy(3), greedy(), params])
    samples = [sample.token_ids for sample in among[2].outputs]
    assert samples == [sample.token_ids for sample in alone.outputs]
    assert len(set(map(tuple, samples))) == 3


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_pool_of_one_block_refuses_or_serves(allocator):
    llm = tiny_llm(allocator=allocator, num_blocks=1)
    with pytest.raises(ValueError, match="no room for output"):
        llm.generate([*ONE_BLOCK["prompt"], 5], greedy(1))
    outputs = llm.generate([ROWS[1]["prompt"]] * 2, greedy(None))
    assert tokens_of(outputs) == [ROWS[1]["output"][:9]] * 2


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_two_prompts_of_a_block_in_three_blocks(allocator):
    llm = tiny_llm(allocator=allocator, num_blocks=3, max_model_len=32)
    assert tokens_of(llm.generate([ONE_BLOCK["prompt"]] * 2, greedy(3))) == [ONE_BLOCK["output"][:3]] * 2
    assert blocks_in_use(llm) == 0


def computed_tokens(llm):
    """A list that grows by each step's number of tokens."""
    counts, runner = [], llm._engine.runner
    launch = runner.launch
    runner.launch = lambda step, allocator: (counts.append(step.counts.sum()), launch(step, allocator))[1]
    return counts


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_samples_share_one_prefill(allocator):
    llm = tiny_llm(allocator=allocator, max_model_len=64, block_size=5)
    counts = computed_tokens(llm)
    samples = llm.generate(LONG["prompt"], greedy(3, n=4))[0].outputs
    assert [sample.token_ids for sample in samples] == [LONG["output"][:3]] * 4
    assert counts == [32, 4, 4, 4]


@every_index
def test_requests_that_arrive_together_compute_their_prefix_once(allocator):
    llm = tiny_llm(allocator=allocator)
    counts = computed_tokens(llm)
    outputs = llm.generate([LONG["prompt"] + LONG["output"][:cut] for cut in range(4)], greedy(1))
    assert tokens_of(outputs) == [[token] for token in LONG["output"][:4]]
    assert [output.num_cached_tokens for output in outputs] == [0, 32, 32, 32]
    assert sum(counts) == 33 + 2 + 3 + 4


@every_index
def test_a_prompt_of_one_block_twice_and_then_its_next_turn(allocator):
    llm = tiny_llm(allocator=allocator)
    prompts = [ONE_BLOCK["prompt"], ONE_BLOCK["prompt"], ONE_BLOCK["prompt"] + ONE_BLOCK["output"][:1]]
    outputs = [llm.generate(prompt, greedy(2))[0] for prompt in prompts]
    assert [output.num_cached_tokens for output in outputs] == [0, 0, 16]
    assert tokens_of(outputs) == [ONE_BLOCK["output"][start : start + 2] for start in (0, 0, 1)]


@every_index
def test_a_request_that_waits_for_an_aborted_prefix_hits_only_what_was_computed(allocator):
    engine = tiny_llm(allocator=allocator, max_num_batched_tokens=16)._engine
    aborted, second = (engine.prepare(LONG["prompt"], greedy(3)) for _ in range(2))
    engine.submit(aborted)
    engine.submit(second)
    while aborted.sequences[0].num_computed < 16:
        engine.step()
    engine.abort(aborted)
    while engine.busy:
        engine.step()
    assert (second.num_cached_tokens, second.sequences[0].output) == (16, LONG["output"][:3])


@every_index
def test_a_cached_prompt_can_still_be_scored(allocator):
    llm = tiny_llm(allocator=allocator)
    llm.generate(LONG["prompt"], greedy(1))
    scored = llm.generate(LONG["prompt"], greedy(1, prompt_logprobs=0))[0]
    got = [
        found[token].logprob
        for found, token in zip(scored.prompt_logprobs[1:], LONG["prompt"][1:], strict=True)
    ]
    assert got == pytest.approx(LONG["float32"][:32], abs=1e-4)


@pytest.mark.parametrize(("scheduling", "cached"), [("fcfs", 0), ("longest_prefix", 32)])
def test_longest_prefix_first_uses_a_prefix_before_it_is_evicted(scheduling, cached):
    llm = tiny_llm(scheduling=scheduling, num_blocks=5, max_num_seqs=1)
    outputs = llm.generate([LONG["prompt"], ROWS[4]["prompt"], LONG["prompt"]], greedy(2))
    assert tokens_of(outputs) == [row["output"][:2] for row in (LONG, ROWS[4], LONG)]
    assert outputs[2].num_cached_tokens == cached
