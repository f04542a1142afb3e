import openai
import pytest

from cupyengine.serve.http.guards import MAX_BODY_BYTES
from tests.serve.answers import GREEDY, ROWS, text_of
from tests.serve.refusals import HELLO, REFUSALS, TEXT


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_request_gets_its_cause_in_openais_shape(server, case):
    path, body, status, words = REFUSALS[case]
    found, reply = server.call(path, body)
    assert found == status and words in reply["error"]["message"]
    assert reply["error"].keys() == {"message", "type", "param", "code"}
    assert reply["error"]["type"] == "invalid_request_error"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("tool_choice", "required"),
        ("response_format", {"type": "json_object"}),
        ("best_of", 2),
        ("reasoning_effort", "high"),
    ],
)
def test_a_parameter_that_would_change_the_result_is_refused_by_name(client, key, value):
    with pytest.raises(openai.BadRequestError, match=key) as caught:
        client.chat.completions.create(model="llama", **HELLO, extra_body={key: value})
    assert caught.value.param == key


def test_a_declared_size_is_refused_before_the_body_is_sent(server):
    assert server.call(TEXT, b"", {"Content-Length": str(2**40)})[0] == 413


def test_the_size_limit_is_exact_for_a_body_in_chunks(server):
    body = b'{"prompt": "a", "max_tokens": 1}'.ljust(MAX_BODY_BYTES)
    assert server.call(TEXT, iter([body]))[0] == 200
    assert server.call(TEXT, iter([body, b" "]))[0] == 413


def test_extreme_values_leave_the_engine_alive(server):
    extremes = {"top_k": 10**30, "seed": -(10**30), "temperature": 1e-300, "top_p": 1e-300, "logprobs": 128}
    status, reply = server.call(TEXT, GREEDY | {"prompt": ROWS[0]["prompt"]} | extremes)
    assert status == 200 and reply["choices"][0]["text"] == text_of(ROWS[0]["output"])
