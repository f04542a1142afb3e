"""Batching, chunking, preemption and abort change no token, and lose no block."""

import pytest

from cupyengine import SamplingParams
from tests.tiny import blocks_in_use, expected_rows, greedy, tiny_llm, tokens_of

ROWS = expected_rows()
PROMPTS, OUTPUTS = [row["prompt"] for row in ROWS], [row["output"] for row in ROWS]
ONE_BLOCK = ROWS[2]  # a prompt of exactly 16 tokens


@pytest.mark.parametrize(
    "options",
    [
        {"max_num_seqs": 1},
        {"max_num_seqs": 2},
        {"max_num_batched_tokens": 1},
        {"max_num_batched_tokens": 7},
        {"block_size": 5, "attention": "naive"},
        {"attention": {"decode": "split_kv", "prefill": "naive"}},
    ],
    ids=str,
)
def test_the_way_of_batching_changes_no_token(options):
    llm = tiny_llm(allocator="paged", **options)
    assert tokens_of(llm.generate(PROMPTS, greedy())) == OUTPUTS
    assert blocks_in_use(llm) == 0


def test_a_pool_of_one_block_refuses_what_cannot_fit_and_serves_the_rest():
    llm = tiny_llm(allocator="paged", num_blocks=1, max_model_len=64)
    for prompt, max_tokens in (([*ONE_BLOCK["prompt"], 5], 1), (ONE_BLOCK["prompt"], 3)):
        with pytest.raises(ValueError, match=r"can never fit in 1 blocks of 16.*raise num_blocks"):
            llm.generate(prompt, greedy(max_tokens))
    outputs = llm.generate(PROMPTS[:3], [greedy(12), greedy(10), greedy(1)])
    assert tokens_of(outputs) == [OUTPUTS[0], OUTPUTS[1][:10], OUTPUTS[2][:1]]


def test_an_auto_length_ends_where_the_pool_does():
    completion = tiny_llm(allocator="paged", num_blocks=1).generate(PROMPTS[1], greedy(None))[0].outputs[0]
    assert (completion.token_ids, completion.finish_reason) == (OUTPUTS[1][:9], "length")


def test_preemption_changes_no_token_and_every_block_comes_back():
    llm = tiny_llm(allocator="paged", num_blocks=3)
    assert tokens_of(llm.generate([ONE_BLOCK["prompt"]] * 2, greedy(3))) == [ONE_BLOCK["output"][:3]] * 2
    assert llm.stats()["preemptions"] == 1
    assert blocks_in_use(llm) == 0


def test_blocks_are_handed_out_one_at_a_time():
    llm = tiny_llm(allocator="paged")
    engine, held = llm._engine, []
    engine.submit(engine.prepare(ONE_BLOCK["prompt"], greedy(40)))
    while engine.busy:
        engine.step()
        held.append(blocks_in_use(llm))
    assert held == [1] + [2] * 16 + [3] * 16 + [4] * 7 + [0]


def test_a_request_joins_a_running_batch_and_another_is_aborted():
    llm = tiny_llm(allocator="paged", max_num_seqs=2)
    engine = llm._engine
    doomed, first, waiting, late = (engine.prepare(prompt, greedy()) for prompt in PROMPTS[1:])
    for request in (doomed, first, waiting):
        engine.submit(request)
    ended = [request for _ in range(4) for request in engine.step()]
    engine.abort(doomed)
    engine.abort(waiting)
    engine.submit(late)
    while engine.busy:
        ended += engine.step()

    assert ended == [first, late]
    assert [request.sequences[0].output for request in (doomed, first, waiting, late)] == [
        OUTPUTS[1][:3],
        OUTPUTS[2],
        [],
        OUTPUTS[4],
    ]
    assert doomed.sequences[0].finish_reason == "abort"
    assert blocks_in_use(llm) == 0


def test_a_step_is_launched_before_the_last_one_is_read():
    engine, events = tiny_llm()._engine, []
    launch = engine.runner.launch

    def watched(step, allocator):
        launched, end = launch(step, allocator), int(step.ends[0])
        events.append(f"launch {end}")
        read = launched.tokens
        launched.tokens = lambda: (events.append(f"read {end}"), read())[1]
        return launched

    engine.runner.launch = watched
    engine.submit(engine.prepare(PROMPTS[1], greedy(3)))
    while engine.busy:
        engine.step()
    assert events == ["launch 7", "launch 8", "read 7", "launch 9", "read 8", "read 9"]


def test_no_token_is_emitted_past_a_stop_and_the_seat_is_clean_for_the_next():
    stops = [greedy(stop_token_ids=[output[4]]) for output in OUTPUTS]
    outputs = tiny_llm(max_num_seqs=2).generate(PROMPTS, stops)
    assert tokens_of(outputs) == [output[: output.index(output[4]) + 1] for output in OUTPUTS]
    assert {output.outputs[0].finish_reason for output in outputs} == {"stop"}


@pytest.mark.parametrize("penalties", [{}, {"repetition_penalty": 1.5, "frequency_penalty": 0.5}], ids=str)
def test_a_seeded_request_samples_the_same_under_preemption_and_in_any_batch(penalties):
    params = SamplingParams(n=2, seed=3, top_k=50, max_tokens=20, ignore_eos=True, **penalties)
    alone = tiny_llm(max_num_seqs=1, allocator="paged").generate(PROMPTS[3], params)[0]
    crowded = tiny_llm(num_blocks=6, max_num_batched_tokens=20)
    among = crowded.generate([PROMPTS[1], PROMPTS[2], PROMPTS[3]], [greedy(30), greedy(30), params])[-1]
    assert crowded.stats()["preemptions"] > 0
    assert [sample.token_ids for sample in among.outputs] == [sample.token_ids for sample in alone.outputs]
    assert alone.outputs[0].token_ids != alone.outputs[1].token_ids


def test_the_shares_of_memory_worked_by_hand():
    """Steps fill 14, 15, 16 and 17 slots while holding 16, 16, 16 and 32, of which 15 are never filled."""
    llm = tiny_llm(allocator="paged")
    llm.generate(list(range(2, 16)), greedy(4))
    assert llm.stats()["kv"] == {
        "token_states": 62 / 80,
        "reserved": 3 / 80,
        "internal": 15 / 80,
        "external": 0,
    }
