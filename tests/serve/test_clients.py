"""
Requests as real clients send them. The bodies of guidellm 0.8.1 and of lm-eval 0.4.13 were recorded, and
have here the test model's name and prompts.
"""

import pytest

from tests.serve.answers import ROWS, text_of
from tests.serve.harness import TINY, running_server
from tests.serve.refusals import CHAT, TEXT
from tests.toy import ID, toy_model

GUIDELLM = {
    "model": "llama",
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "ignore_eos": True,
}
PARTS = [{"role": "user", "content": [{"type": "text", "text": "1 0 m0 Off to\nYes"}]}]
LM_EVAL_SCORES = {
    "model": "llama",
    "temperature": 0,
    "max_tokens": 1,
    "logprobs": 1,
    "seed": 1234,
    "echo": True,
}
LM_EVAL_WRITES = {"model": "llama", "max_tokens": 4, "temperature": 0, "stop": [".", "</s>"], "seed": 1234}


@pytest.mark.parametrize(
    ("route", "body"),
    [
        (CHAT, {"max_completion_tokens": 8, "messages": PARTS}),
        (TEXT, {"max_tokens": 8, "prompt": "1 0 m0 Off to"}),
    ],
)
def test_guidellm(server, route, body):
    status, chunks = server.call(route, GUIDELLM | body)
    assert status == 200 and chunks[-2]["choices"][0]["finish_reason"] == "length"
    assert [chunk["usage"]["completion_tokens"] for chunk in chunks] == [*range(1, 9), 8]
    assert len({chunk["usage"]["prompt_tokens"] for chunk in chunks}) == 1


@pytest.mark.parametrize("more", [1, 0])
def test_lm_eval_scores_a_batch_and_so_does_max_tokens_0(server, more):
    prompts = [row["prompt"] + row["output"] for row in ROWS[:2]]
    status, reply = server.call(TEXT, LM_EVAL_SCORES | {"prompt": prompts, "max_tokens": more})
    assert status == 200 and reply["usage"]["completion_tokens"] == 2 * more
    for choice, row, prompt in zip(reply["choices"], ROWS, prompts, strict=False):
        scores, likeliest = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
        assert len(scores) == len(prompt) + more and choice["finish_reason"] == "length"
        assert scores[1 : len(prompt)] == pytest.approx(row["float32"], abs=1e-4)
        assert scores[len(prompt) - 1] == max(likeliest[len(prompt) - 1].values())  # its test for `greedy`
        assert more or choice["text"] == text_of(prompt)


def test_lm_eval_generates(server):
    status, reply = server.call(TEXT, LM_EVAL_WRITES | {"prompt": [row["prompt"] for row in ROWS[:2]]})
    assert status == 200
    assert [choice["text"] for choice in reply["choices"]] == [text_of(row["output"][:4]) for row in ROWS[:2]]


def test_the_stream_helper_of_openais_client_gets_each_log_probability_once(client):
    asked = {"n": 2, "logprobs": True, "max_tokens": 3, "extra_body": {"ignore_eos": True}}
    with client.chat.completions.stream(model="llama", messages=PARTS, **asked) as stream:
        for _ in stream:
            pass
        choices = stream.current_completion_snapshot.choices
    assert [(choice.message.role, len(choice.logprobs.content)) for choice in choices] == [
        ("assistant", 3)
    ] * 2


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    template = (
        "{% for m in messages %}{{ m.content }}{% endfor %}{% if add_generation_prompt %} go{% endif %}"
    )
    suggested = {"max_new_tokens": 3, "temperature": 100.0}
    toy_model(folder, ("▁go", "a", "<|start|>", "b", "c", "</s>"), generation_config=suggested)
    config = TINY | {"model": str(folder), "chat_template": template, "sampling": {"temperature": 0}}
    with running_server(folder, config) as server:
        yield server


@pytest.mark.parametrize(
    ("body", "text", "reasons"),
    [
        ({}, "ab", ("length", None)),
        ({"max_tokens": 9}, "abc", ("stop", None)),
        ({"skip_special_tokens": False}, "a<|start|>b", ("length", None)),
        ({"stop": "b", "include_stop_str_in_output": True}, "ab", ("stop", "b")),
        ({"logit_bias": {ID["</s>"]: 100}, "min_tokens": 1}, "a", ("stop", None)),
        ({"prompt": "", "logit_bias": {ID["z"]: 1}}, "zzz", ("length", None)),
    ],
)
def test_vllms_parameters_and_the_order_of_the_defaults(toy, body, text, reasons):
    (choice,) = toy.call(TEXT, {"prompt": "go"} | body)[1]["choices"]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == (text, *reasons)
    assert "Defaults from the model's generation_config.json: max_tokens 3\n" in toy.log.read_text()


def test_a_chat_with_a_tool_call_in_its_history(toy):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "a"},
    ]
    replies = [
        toy.call(CHAT, {"messages": messages, "add_generation_prompt": add})[1] for add in (True, False)
    ]
    assert [reply["choices"][0]["message"]["content"] for reply in replies] == ["ab", "bc"]


@pytest.mark.parametrize(
    ("bos", "offsets"), [(True, [0, 0, 9, 11, 12, 12, 12]), (False, [0, 9, 11, 12, 12, 12])]
)
def test_offsets_index_an_echoed_text_with_special_tokens_and_a_stop_string(toy, bos, offsets):
    body = {"prompt": "<|start|>go", "echo": True, "logprobs": 0, "stop": "bc", "max_tokens": 9}
    (choice,) = toy.call(TEXT, body | {"add_special_tokens": bos})[1]["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("<|start|>goa", offsets)
