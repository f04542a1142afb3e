"""`logit_bias` and `min_tokens`, which the sampler applies on the device."""

import pytest

from cupyengine import LLM, SamplingParams
from tests.tiny import FIXTURES, SMALL, expected_rows, greedy, tiny_llm, tokens_of
from tests.toy import ID, toy_model

A, Z, EOS = ID["a"], ID["z"], ID["</s>"]


@pytest.fixture(scope="module", params=["kernel", "reference"])
def llm(request, tmp_path_factory):
    """After `go`, `a` has a logit of 20. After any other token, all have 0."""
    return LLM(
        toy_model(tmp_path_factory.mktemp("toy"), ("▁go", "a")), ops={"sampler": request.param}, **SMALL
    )


@pytest.mark.parametrize(
    ("params", "tokens"),
    [
        ({"logit_bias": {Z: 19.5}}, [A, Z, Z, Z]),
        ({"logit_bias": {A: -1, Z: 19.5}}, [Z] * 4),
        # The bias comes first: 21 / 2 is below 12, and 0 / 2 + 21 would not be.
        ({"logit_bias": {Z: 21, 7: 12}, "repetition_penalty": 2}, [Z, 7, Z, Z]),
        ({"logit_bias": {EOS: 100, Z: 1}}, [EOS]),
        ({"logit_bias": {EOS: 100, Z: 1}, "min_tokens": 2}, [A, Z, EOS]),
        ({"logit_bias": {EOS: 100, Z: 1}, "min_tokens": 4}, [A, Z, Z, Z]),
        ({"logit_bias": {EOS: 100, Z: 1}, "min_tokens": 2, "ignore_eos": True}, [A, Z, EOS, EOS]),
        ({"stop_token_ids": [A, 0], "min_tokens": 1}, [1, 0]),  # the lowest id wins a tie
    ],
)
def test_the_tokens_that_are_drawn(llm, params, tokens):
    assert tokens_of(llm.generate("go", SamplingParams(temperature=0, max_tokens=4, **params))) == [tokens]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"logit_bias": {301: 1}}, "logit_bias has the token id 301"),
        ({"logit_bias": {"the": 1}}, "logit_bias.the.*must be an integer"),
        ({"logit_bias": {1: float("nan")}}, "must be a finite number"),
        ({"min_tokens": 17}, "min_tokens: 17 is above max_tokens, 16"),
    ],
)
def test_bad_values_are_named(llm, params, message):
    with pytest.raises(ValueError, match=message):
        llm.generate("go", SamplingParams(**params))


def test_graphs_preemption_samples_and_neighbours_change_nothing():
    """The Llama fixture's end token is 1. Plain requests take over the seats of biased ones."""
    rows = expected_rows()[:4]
    biased = [
        SamplingParams(
            n=2, seed=place, min_tokens=20 + place, max_tokens=30, logit_bias={1: 100, 9 + place: 4}
        )
        for place in range(4)
    ]
    prompts, params = [row["prompt"] for row in rows] * 2, [*biased, *[greedy()] * 4]
    graphed = {"dtype": "bfloat16", "linear": "skinny"}
    crowded = tiny_llm(num_blocks=7, max_num_seqs=4, **graphed)
    results = crowded.generate(prompts, params)
    assert crowded.stats()["preemptions"] and crowded.stats()["graph_replays"]
    alone = tiny_llm(ops={"sampler": "reference"}, **graphed)
    assert tokens_of(results[4:]) == tokens_of(alone.generate(prompts[4:], greedy()))
    roomy = alone.generate(prompts[:4], biased)
    for place, (result, expected) in enumerate(zip(results, roomy, strict=False)):
        assert result.outputs == expected.outputs
        assert [output.token_ids.index(1) for output in result.outputs] == [20 + place] * 2


def test_a_sampler_of_the_first_release_refuses_them_by_name_and_serves_the_rest():
    plugin = FIXTURES / "first_release" / "plugins" / "old_sampler.py"
    llm, row = tiny_llm(plugins=[plugin], ops={"sampler": "old_sampler"}), expected_rows()[0]
    for key, value in {"min_tokens": 1, "logit_bias": {5: 1}}.items():
        with pytest.raises(ValueError, match=f"sampler 'old_sampler' cannot apply {key}"):
            llm.generate(row["prompt"], greedy(**{key: value}))
    assert tokens_of(llm.generate(row["prompt"], greedy(min_tokens=0, logit_bias={}))) == [row["output"]]
