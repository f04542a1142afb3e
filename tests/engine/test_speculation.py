"""Speculative decoding gives the very tokens of plain decoding, whatever the drafter proposes."""

import random

import numpy as np
import pytest

from cupyengine import BeamSearchParams, SamplingParams
from cupyengine.config.options import Options
from cupyengine.plugin import Drafter
from tests.tiny import FIXTURES, blocks_in_use, expected_rows, greedy, tiny_llm, tokens_of

ROWS = expected_rows()
PROMPTS = [row["prompt"] for row in ROWS]
OLD = FIXTURES / "first_release" / "plugins"


class Informed(Drafter):
    """Knows the texts that plain decoding gives, and spoils each token with some probability."""

    name = "informed"

    def __init__(self, texts, wrong):
        super().__init__(None, 300)
        self.texts, self.wrong, self.rng, self.open = texts, wrong, random.Random(0), set()

    def propose(self, seq, most):
        self.open.add(seq.id)
        so_far = seq.tokens.tolist()
        right = next((text[len(so_far) :] for text in self.texts if text[: len(so_far)] == so_far), [])
        right = (right + [7] * most)[:most]  # it goes on past a stop
        return [(token + 1) % 300 if self.rng.random() < self.wrong else token for token in right]

    def forget(self, seq):
        self.open.discard(seq.id)


def speculating(drafter, drafts=4, model="llama", **options):
    llm = tiny_llm(model, speculative_config={"method": "ngram", "num_speculative_tokens": drafts}, **options)
    llm._engine._drafter = drafter or llm._engine._drafter
    return llm


def texts_of(outputs):
    return [output.prompt_token_ids + sample.token_ids for output in outputs for sample in output.outputs]


def random_params(rng, index, stops):
    extras = [
        {"temperature": 0},
        {"top_k": 20, "top_p": 0.9},
        {"repetition_penalty": 1.6, "frequency_penalty": 0.7, "presence_penalty": 0.3},
        {"n": 2},
        {"logprobs": 2, "prompt_logprobs": 1},
        {"stop": rng.sample(stops, 3)},
        {"stop_token_ids": rng.sample(range(300), 20), "min_tokens": 5},
        {"logit_bias": {5: 6.0, 9: 6.0}},  # a text that repeats, so that penalties matter
        {"max_tokens": None},
    ]
    chosen = {key: value for extra in extras if rng.random() < 0.4 for key, value in extra.items()}
    if chosen.get("temperature") == 0:
        chosen.pop("n", None)
    return SamplingParams(**{"seed": index, "max_tokens": rng.randint(5, 20)} | chosen)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        for sample, plain in zip(one.outputs, other.outputs, strict=True):
            for name in ("token_ids", "text", "finish_reason", "stop_reason"):
                assert getattr(sample, name) == getattr(plain, name)
            assert_same_scores(sample.logprobs, plain.logprobs)
        assert_same_scores(one.prompt_logprobs, other.prompt_logprobs)


def assert_same_scores(found, expected):
    for scores, wanted in zip(found or (), expected or (), strict=True):
        assert {token: each.logprob for token, each in (scores or {}).items()} == pytest.approx(
            {token: each.logprob for token, each in (wanted or {}).items()}, abs=1e-4
        )


SETTINGS = [
    {},
    {"num_blocks": 12, "block_size": 4, "max_num_batched_tokens": 9},
    {"num_blocks": 5, "allocator": "paged", "max_num_seqs": 3},
    {"num_blocks": 16, "block_size": 4, "retention": {"name": "sinks", "sinks": 2, "window": 9}},
    {"num_blocks": 8, "allocator": {"name": "contiguous", "reserve": "oracle"}},
]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]
)
def test_the_output_is_that_of_plain_decoding(seed):
    rng = random.Random(seed)
    options = {"max_model_len": 44} | SETTINGS[seed % len(SETTINGS)]
    shared = rng.choices(range(2, 300), k=17)
    prompts = [
        shared[: rng.choice((0, 17))] + rng.choices(range(2, 9), k=rng.randint(1, 9)) for _ in range(6)
    ]
    params = [random_params(rng, index, list("aeinost")) for index in range(len(prompts))]
    expected = tiny_llm(**options).generate(prompts, params)

    texts = texts_of(expected)
    for drafter in (Informed(texts, 0), Informed(texts, 0.3), Informed(texts, 1), None):
        llm = speculating(drafter, rng.choice((1, 4, 7)), **options)
        assert_same(llm.generate(prompts, params), expected)
        stats = llm.stats()
        assert blocks_in_use(llm) == 0
        if drafter:
            assert stats["draft_tokens"] > 0 and not drafter.open
            assert (stats["accepted_draft_tokens"] > 0) == (drafter.wrong < 1)
        if seed % len(SETTINGS) == 1:
            assert stats["preemptions"] > 0
        # The prefix cache now holds what those steps wrote, and no rejected token may be in it.
        again = [text[:-2] for text in texts if len(text) > 6]
        if drafter and drafter.wrong == 0.3:
            plain = tiny_llm(**options).generate(again, greedy(2))
            assert tokens_of(llm.generate(again, greedy(2))) == tokens_of(plain)
            assert llm.stats()["cached_tokens"] > stats["cached_tokens"] or "allocator" in options


@pytest.mark.parametrize("wrong", [0, 0.3, 1])
@pytest.mark.parametrize("temperature", [0, 1])
def test_every_feature_takes_effect_among_drafts(temperature, wrong):
    """The property test draws its features, and a drawn stop may never be met. Here each is seen to act."""
    options = {"max_model_len": 40, "num_blocks": 16, "block_size": 4}
    prompt, common = PROMPTS[4][:17], {"temperature": temperature, "seed": 1, "ignore_eos": True}
    repeating = {"logit_bias": {5: 9.0, 9: 9.0}}
    plain = tiny_llm(**options)
    (whole,) = plain.generate(prompt, SamplingParams(**common, max_tokens=16))[0].outputs
    stop = next(letter for letter in whole.text[5:] if letter.isalpha() and letter not in whole.text[:5])
    features = [
        repeating,
        repeating | {"repetition_penalty": 1.6, "frequency_penalty": 0.7, "presence_penalty": 0.3},
        {"stop": [stop]},
        {"n": 1 + 2 * temperature},
        {"logprobs": 2, "prompt_logprobs": 1},
        {"max_tokens": None},
    ]
    params = [SamplingParams(**common | {"max_tokens": 16} | each) for each in features]
    expected = plain.generate([prompt] * len(params), params)
    llm = speculating(Informed(texts_of(expected), wrong), **options)
    found = llm.generate([prompt] * len(params), params)
    assert_same(found, expected)

    biased, penalised, stopped, sampled, scored, longest = (output.outputs for output in found)
    assert penalised[0].token_ids != biased[0].token_ids
    assert stopped[0].stop_reason == stop and 1 < len(stopped[0].token_ids) < 16
    assert len({tuple(sample.token_ids) for sample in sampled}) == 1 + 2 * temperature
    assert (len(scored[0].logprobs), len(found[4].prompt_logprobs)) == (16, 17)
    assert len(longest[0].token_ids) == 40 - 17
    stats = llm.stats()
    assert min(stats[key] for key in ("cached_tokens", "preemptions", "draft_tokens")) > 0
    assert stats["accepted_draft_tokens"] > 0 or wrong == 1


def test_right_drafts_give_transformers_tokens_in_a_fifth_of_the_steps():
    row = ROWS[1]
    llm = speculating(Informed([row["prompt"] + row["output"]], 0))
    assert tokens_of(llm.generate(row["prompt"], greedy(11))) == [row["output"][:11]]
    stats = llm.stats()
    assert (stats["steps"], stats["draft_tokens"], stats["accepted_draft_tokens"]) == (3, 8, 8)


def test_drafts_are_verified_in_graphs_that_equal_eager_steps(device):
    tuned = {
        "device": device.name,
        "dtype": "auto",
        "linear": "skinny",
        "attention": {"name": "flash", "chunk": 64},
    }
    params = [SamplingParams(seed=i, temperature=i % 2, max_tokens=8 + 3 * i, logprobs=1) for i in range(3)]
    texts = texts_of(tiny_llm(**tuned).generate(PROMPTS[:3], params))
    graphed, eager = (
        speculating(Informed(texts, 0.3), enforce_eager=flag, **tuned) for flag in (False, True)
    )
    outputs = graphed.generate(PROMPTS[:3], params)
    assert outputs == eager.generate(PROMPTS[:3], params)
    assert texts_of(outputs) == texts
    stats = graphed.stats()
    assert stats["graph_replays"] == stats["steps"] and stats["accepted_draft_tokens"] > 0


def test_beam_search_takes_no_drafts():
    params = BeamSearchParams(beam_width=2, max_tokens=5)
    llm = speculating(Informed([], 0))
    found, expected = (each.beam_search([PROMPTS[1]], params)[0] for each in (llm, tiny_llm()))
    assert [beam.tokens for beam in found.sequences] == [beam.tokens for beam in expected.sequences]
    assert llm.stats()["draft_tokens"] == 0


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        (None, "must return a list of token ids, not None"),
        (5, "must return a list of token ids, not 5"),
        ("the", "returned 't', which is no token id from 0 to 300"),
        ([3, 301], "returned 301, which is no token id"),
        ([-1], "returned -1, which is no token id"),
        (np.array([2.5]), "returned 2.5, which is no token id"),
        ([True], "returned True, which is no token id"),
        (iter(int, 1), "returned more than 4 tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_nonsense_gets_a_clear_error_and_the_engine_goes_on(answer, problem):
    drafter = Informed([], 0)
    llm, drafter.propose = speculating(drafter), lambda seq, most: answer
    with pytest.raises(ValueError, match=rf"drafter variant 'informed': propose\(seq, 4\) {problem}"):
        llm.generate(PROMPTS[1], greedy())
    del drafter.propose
    assert tokens_of(llm.generate(PROMPTS[1], greedy(6))) == [ROWS[1]["output"][:6]]


def test_a_drafter_cannot_widen_the_vocabulary():
    drafter = Informed([], 0)
    drafter.vocab_size, drafter.propose = 1000, lambda seq, most: [301]
    with pytest.raises(ValueError, match="returned 301, which is no token id from 0 to 300"):
        speculating(drafter).generate(PROMPTS[1], greedy())


def test_a_drafter_cannot_change_the_tokens():
    def overwrite(seq, most):
        seq.tokens[-1] = 0
        return []

    drafter = Informed([], 0)
    llm, drafter.propose = speculating(drafter), overwrite
    with pytest.raises(ValueError, match="read-only"):
        llm.generate(PROMPTS[1], greedy())


def test_a_forget_that_raises_leaves_the_engine_whole():
    """The first sequence ends while the second runs. That one is aborted, and forgotten in the next step."""
    drafter = Informed([], 0)
    llm, drafter.forget = speculating(drafter), lambda seq: drafter.open.remove(seq.id) or 1 / 0
    with pytest.raises(ZeroDivisionError):
        llm.generate(PROMPTS[1:3], [greedy(3), greedy(9)])
    assert (llm.stats()["output_tokens"], blocks_in_use(llm), len(drafter.open)) == (3 + 3, 0, 1)
    del drafter.forget
    assert tokens_of(llm.generate(PROMPTS[1], greedy(6))) == [ROWS[1]["output"][:6]]
    assert not drafter.open


def test_the_peak_counts_the_blocks_of_rejected_drafts():
    """The second step has 13 tokens and 7 drafts, in blocks of 16, and is the last."""
    prompt = PROMPTS[2][:12]
    ((first, second),) = tokens_of(tiny_llm().generate(prompt, greedy(2)))
    llm = speculating(Informed([[*prompt, first, second]], 1), 7, allocator="paged")
    llm.generate(prompt, greedy(20, stop_token_ids=[second]))
    assert [llm.stats()[key] for key in ("steps", "draft_tokens", "peak_blocks")] == [2, 7, 2]


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ({"model": "ngram"}, {}),
        ({"model": "[ngram]", "method": None, "prompt_lookup_max": 3}, {"prompt_lookup_max": 3}),
        ({"method": "[ngram]", "model": None, "num_speculative_tokens": None}, {}),
        ({"method": "ngram", "model": "ngram", "draft_tensor_parallel_size": 1}, {}),
        ({"method": "ngram", "disable_logprobs": True, "disable_by_batch_size": None}, {}),
        ({"method": "mine", "model": "a/b"}, {"method": "mine", "model": "a/b"}),
    ],
    ids=str,
)
def test_vllms_spellings_are_taken(given, options):
    taken = Options(speculative_config=given).speculative_config
    assert taken == {"method": "ngram", "num_speculative_tokens": 4} | options


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"name": "lfm2"}, "state of this hybrid model's convolutions"),
        ({"attention": {"decode": "naive", "prefill": "split_kv"}}, "pass by the decode variant 'naive'"),
        ({"retention": "heavy_hitters"}, "the retention policy goes by scores"),
        (
            {"plugins": [OLD / "old_attention.py"], "attention": "old_attention"},
            "'old_attention'.*'multi_query'",
        ),
        (
            {"plugins": [OLD / "old_sampler.py"], "ops": {"sampler": "old_sampler"}},
            "'old_sampler'.*'multi_query'",
        ),
        ({"speculative_config": "eagle"}, "drafter.*'eagle'.*ngram"),
        ({"speculative_config": {"model": "a/b"}}, "a draft model is not supported"),
        ({"speculative_config": {"name": "ngram"}}, "goes under `method`"),
        ({"speculative_config": {"num_speculative_tokens": 2}}, "method: this key is required"),
        ({"speculative_config": {"method": "ngram", "num_speculative_tokens": 16}}, "15, not 16"),
        ({"speculative_config": {"method": "ngram", "prompt_lookup_mx": 2}}, "prompt_lookup_max"),
        ({"speculative_config": {"method": "ngram", "prompt_lookup_min": 0}}, "prompt_lookup_min must be"),
        (
            {"speculative_config": {"method": "ngram", "prompt_lookup_min": 3, "prompt_lookup_max": 2}},
            "prompt_lookup_min, 3, is above prompt_lookup_max, 2",
        ),
        ({"speculative_config": {"method": "ngram", "model": "a/b"}}, "a draft model is not supported"),
        ({"speculative_config": {"method": "draft_model", "model": "a/b"}}, "a draft model is not supported"),
        (
            {"speculative_config": {"method": "ngram", "disable_by_batch_size": 8}},
            "speculative_config.disable_by_batch_size: this is not supported",
        ),
        ({"speculative_config": 4}, "must be a mapping"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_when_the_model_loads(options, cause):
    with pytest.raises(ValueError, match=cause):
        tiny_llm(**{"speculative_config": "ngram"} | options)
