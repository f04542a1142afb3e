"""The routes, through the official client."""

import pytest

from cupyengine import SamplingParams
from tests.serve.answers import ROWS, text_of, tokenizer
from tests.tiny import greedy, tiny_llm

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "one\ntwo"}]
GREEDY = {"model": "llama", "temperature": 0, "max_tokens": 12, "extra_body": {"ignore_eos": True}}


@pytest.fixture(scope="module")
def llm():
    return tiny_llm()


def joined(chunks, text):
    """Each choice's text and finish reason, which only its last chunk may have."""
    found = {}
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        so_far, reason = found.get(choice.index, ("", None))
        assert reason is None
        found[choice.index] = so_far + text(choice), choice.finish_reason
    return [found[index] for index in range(len(found))]


def test_models_and_health(server, client):
    [card] = client.models.list()
    assert (card.id, card.max_model_len) == ("llama", 512)
    assert client.models.retrieve("llama") == card
    assert server.call("/v1/models/a/b")[0] == 404
    assert server.call("/health") == (200, {"status": "ok"})


def test_completions_give_the_text_of_transformers_plain_and_streamed(client):
    asked = GREEDY | {"prompt": [row["prompt"] for row in ROWS], "n": 2}
    expected = [(text_of(row["output"]), "length") for row in ROWS for _ in range(2)]
    reply = client.completions.create(**asked)
    assert [(choice.text, choice.finish_reason) for choice in reply.choices] == expected
    assert [choice.index for choice in reply.choices] == list(range(len(expected)))

    *chunks, last = client.completions.create(**asked, stream=True, stream_options={"include_usage": True})
    assert joined(chunks, lambda choice: choice.text) == expected
    assert len(chunks) == 12 * len(expected) and len({chunk.id for chunk in chunks}) == 1
    assert last.choices == []
    counts = sum(len(row["prompt"]) for row in ROWS), 12 * len(expected)
    for usage in (reply.usage, last.usage):
        assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (*counts, sum(counts))


def test_chat_takes_text_parts_and_max_completion_tokens(client, llm):
    [expected] = llm.chat(MESSAGES, greedy(7))
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    asked = GREEDY | {
        "messages": [MESSAGES[0], {"role": "user", "content": parts}],
        "max_completion_tokens": 7,
    }
    reply = client.chat.completions.create(**asked)
    message = reply.choices[0].message
    assert (reply.object, message.role) == ("chat.completion", "assistant")
    assert message.content == expected.outputs[0].text
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(expected.prompt_token_ids), 7)

    chunks = list(client.chat.completions.create(**asked, stream=True))
    assert joined(chunks, lambda choice: choice.delta.content) == [(message.content, "length")]
    assert [chunk.choices[0].delta.role for chunk in chunks] == ["assistant"] + [None] * 6
    assert {chunk.object for chunk in chunks} == {"chat.completion.chunk"}


def test_a_chat_with_no_limit_runs_to_the_end_of_the_context(client):
    messages = [{"role": "user", "content": "~" * 460}]
    reply = client.chat.completions.create(model="llama", messages=messages, extra_body={"ignore_eos": True})
    assert reply.usage.total_tokens == 512 and reply.usage.completion_tokens > 16


def test_a_seed_gives_the_samples_of_llm(client, llm):
    sampling = {"n": 3, "seed": 5, "temperature": 0.9, "top_p": 0.9, "frequency_penalty": 0.5}
    extra = {"top_k": 40, "repetition_penalty": 1.2}
    [expected] = llm.generate("Once", SamplingParams(**sampling, **extra))
    reply = client.completions.create(model="llama", prompt="Once", **sampling, extra_body=extra)
    texts = [choice.text for choice in reply.choices]
    assert texts == [output.text for output in expected.outputs] and len(set(texts)) == 3


def test_requests_with_no_seed_differ(client):
    first, second = (client.completions.create(model="llama", prompt="Once") for _ in range(2))
    assert first.choices[0].text != second.choices[0].text


@pytest.mark.parametrize("stream", [False, True])
def test_no_part_of_a_stop_string_is_sent(client, stream):
    row = ROWS[0]
    whole = text_of(row["output"])
    stop = whole[-3:]  # of three tokens
    reply = client.completions.create(**GREEDY, prompt=row["prompt"], stop=stop, stream=stream)
    found = joined(reply if stream else [reply], lambda choice: choice.text)
    assert found == [(whole[: whole.index(stop)], "stop")]


def test_usage_counts_cached_tokens(client):
    prompt = list(range(250, 210, -1))
    replies = [client.completions.create(**GREEDY, prompt=prompt) for _ in range(2)]
    assert [reply.usage.prompt_tokens_details.cached_tokens for reply in replies] == [0, 32]


@pytest.mark.parametrize("stream", [False, True])
def test_echoed_log_probabilities_are_those_of_transformers(client, stream):
    row = ROWS[1]
    reply = client.completions.create(**GREEDY, prompt=row["prompt"], logprobs=3, echo=True, stream=stream)
    choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    tokens, values, likeliest = (
        [item for choice in choices for item in getattr(choice.logprobs, key)]
        for key in ("tokens", "token_logprobs", "top_logprobs")
    )
    assert "".join(choice.text for choice in choices) == text_of(row["prompt"]) + text_of(row["output"])
    assert values[0] is None and values[1:] == pytest.approx(row["float32"], abs=1e-4)
    for token, value, top in list(zip(tokens, values, likeliest, strict=True))[-12:]:
        assert len(top) == 3 and top[token] == value == max(top.values())


def test_tokens_are_named_and_placed_in_the_text(client):
    prompt = tokenizer().encode("x€y", add_special_tokens=False).ids
    asked = GREEDY | {"prompt": [0, *prompt], "max_tokens": 1}
    logprobs = client.completions.create(**asked, logprobs=0, echo=True).choices[0].logprobs
    assert logprobs.tokens[:-1] == ["<s>", "x", r"bytes:\xe2", r"bytes:\x82", r"bytes:\xac", "y"]
    assert logprobs.text_offset == [0, 0, 1, 1, 1, 2, 3]


@pytest.mark.parametrize("likeliest", [0, 2])
def test_chat_log_probabilities(client, llm, likeliest):
    expected = llm.chat(MESSAGES, SamplingParams(seed=3, logprobs=0, max_tokens=8))[0].outputs[0]
    asked = {"seed": 3, "max_tokens": 8, "logprobs": True, "top_logprobs": likeliest}
    [choice] = client.chat.completions.create(model="llama", messages=MESSAGES, **asked).choices
    content = choice.logprobs.content
    values = [
        found[token].logprob for token, found in zip(expected.token_ids, expected.logprobs, strict=True)
    ]
    assert [entry.logprob for entry in content] == pytest.approx(values, abs=1e-4)
    data = bytes(byte for entry in content for byte in entry.bytes)
    assert data.decode(errors="replace") == choice.message.content == expected.text
    for entry in content:
        top = [other.logprob for other in entry.top_logprobs]
        assert len(top) == likeliest and top == sorted(top, reverse=True)
        assert not top or top[0] >= entry.logprob


def test_parameters_that_ask_for_nothing_are_taken(client):
    idle = {"best_of": 1, "logit_bias": {}, "suffix": None, "user": "someone", "stop": None, "logprobs": None}
    reply = client.completions.create(**GREEDY, prompt=ROWS[0]["prompt"], **idle)
    assert reply.choices[0].text == text_of(ROWS[0]["output"])


def test_metrics_follow_the_work(server, client):
    names = ("prompt_tokens_total", "output_tokens_total", "ttft_seconds_count", "tpot_seconds_count")
    before = [server.metric(name) for name in names]
    client.completions.create(**GREEDY, prompt=[[5, 6, 7], [8]])
    assert [server.metric(name) - was for name, was in zip(names, before, strict=True)] == [4, 24, 2, 2]
    assert (server.metric("blocks"), server.metric("blocks_used")) == (40, 0)
