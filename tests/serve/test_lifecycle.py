"""The key, the queue, disconnects, a dying engine and SIGTERM. A plugin holds the engine still meanwhile."""

import json
import shutil
import signal
from contextlib import contextmanager

import openai
import pytest

from cupyengine.serve.http.async_engine import MAX_QUEUED
from tests.serve.answers import GREEDY, ROWS, text_of
from tests.serve.harness import PATIENCE_S, TINY, receive, running_server, scripted, wait_until
from tests.serve.refusals import TEXT
from tests.tiny import FIXTURES

ROW = ROWS[1]  # its output crosses into a second block, where the plugin acts
BODY = GREEDY | {"prompt": ROW["prompt"]}


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steered")
    with running_server(folder, TINY | scripted(folder)) as server:
        yield server


@contextmanager
def holding(server, body):
    """Yields the connection of a request that the engine has begun, and cannot go on with."""
    hold, held = server.log.with_name("hold"), server.log.with_name("held")
    held.unlink(missing_ok=True)
    hold.touch()
    try:
        connection = server.send(TEXT, body)
        wait_until(held.exists)
        yield connection
    finally:
        hold.unlink()


def wait_for_choices(server, count):
    wait_until(lambda: server.metric("choices_open") == count)


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_stops_the_work_and_frees_the_blocks(steered, stream):
    tokens, gone = (
        steered.metric("output_tokens_total"),
        steered.metric("requests_total", outcome="disconnected"),
    )
    with holding(steered, BODY | {"max_tokens": 400, "stream": stream}) as connection:
        assert steered.metric("blocks_used") == 1
        connection.close()
        wait_until(lambda: steered.metric("requests_total", outcome="disconnected") > gone)
    wait_until(lambda: steered.metric("sequences_running") == 0)
    assert steered.metric("blocks_used") == 0
    assert steered.metric("output_tokens_total") - tokens < 16


def test_a_full_queue_refuses_at_once_and_then_recovers(steered):
    room = MAX_QUEUED + TINY["max_num_seqs"] - 1
    with holding(steered, BODY) as first:
        queued = [steered.send(TEXT, BODY | {"n": min(128, room - at)}) for at in range(0, room, 128)]
        wait_for_choices(steered, room + 1)
        with pytest.raises(openai.RateLimitError, match="2,056 choices are open") as caught:
            steered.client().completions.create(model="llama", prompt="a")
        assert caught.value.response.headers["retry-after"] == "1"
        for connection in queued:
            connection.close()
        wait_for_choices(steered, 1)
    for _, reply in (receive(first), steered.call(TEXT, BODY)):
        assert reply["choices"][0]["text"] == text_of(ROW["output"])


def test_when_the_engine_dies_every_request_hears_and_health_fails(tmp_path):
    with running_server(tmp_path, TINY | scripted(tmp_path)) as server:
        with holding(server, BODY | {"stream": True}) as streaming:
            waiting = server.send(TEXT, BODY)
            wait_for_choices(server, 2)
            (tmp_path / "raise").touch()
        status, events = receive(streaming)
        assert status == 200 and events[0]["choices"] and events[-1]["error"]["code"] == "engine_dead"
        replies = [receive(waiting), server.call("/health"), server.call(TEXT, BODY)]
        assert [status for status, _ in replies] == [500, 503, 503]
        for _, reply in replies:
            assert "the engine has died: RuntimeError: the script says" in reply["error"]["message"]
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(PATIENCE_S) == 1
        assert r"\x1b[31mfail" in server.log.read_text() and "\x1b" not in server.log.read_text()


def test_sigterm_finishes_what_was_begun_and_takes_nothing_new(tmp_path):
    with running_server(tmp_path, TINY | scripted(tmp_path)) as server:
        with holding(server, BODY | {"stream": True}) as streaming:
            waiting = server.send(TEXT, BODY)
            wait_for_choices(server, 2)
            server.process.send_signal(signal.SIGTERM)
            wait_until(lambda: not server.listening())
        streamed = "".join(event["choices"][0]["text"] for event in receive(streaming)[1])
        assert streamed == receive(waiting)[1]["choices"][0]["text"] == text_of(ROW["output"])
        assert server.process.wait(PATIENCE_S) == 0


def test_a_second_ctrl_c_does_not_wait_for_an_engine_that_hangs(tmp_path):
    with running_server(tmp_path, TINY | scripted(tmp_path)) as server, holding(server, BODY):
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: not server.listening())
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE_S) == -signal.SIGINT


def test_an_api_key_and_the_defaults_of_a_config(tmp_path):
    config = TINY | {"sampling": {"temperature": 0, "max_tokens": 5}}
    with running_server(tmp_path, config, CUPYENGINE_API_KEY="made-up") as server:
        for headers in ({}, {"Authorization": "made-up"}, {"Authorization": "Bearer made-ü"}):
            assert [server.call(*call, headers)[0] for call in ((TEXT, BODY), ("/v1/models", None))] == [
                401
            ] * 2
        with pytest.raises(openai.AuthenticationError):
            server.client("made-u").chat.completions.create(model="llama", messages=[])
        assert server.call("/health")[0] == server.call("/metrics")[0] == 200

        create = server.client("made-up").completions.create
        for asked, length in (({}, 5), ({"max_tokens": 9}, 9)):
            reply = create(model="llama", prompt=ROW["prompt"], **asked)
            assert reply.choices[0].text == text_of(ROW["output"][:length])
        assert "temperature 0.0, max_tokens 5" in server.log.read_text()
        assert "made-up" not in server.log.read_text()


def test_a_failed_request_in_a_model_with_no_tokenizer(tmp_path):
    """Weights of NaN fail each request, and the engine lives on."""
    (model := tmp_path / "model").mkdir()
    shutil.copy(FIXTURES / "llama" / "config.json", model)
    weights = (FIXTURES / "llama" / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(weights[:8], "little")
    assert "model.norm.weight" in json.loads(weights[8:start])
    (model / "model.safetensors").write_bytes(weights[:start].ljust(len(weights), b"\xff"))
    with running_server(tmp_path, TINY | {"model": str(model)}) as server:
        status, reply = server.call(TEXT, BODY | {"prompt": [[5], [6]]})
        assert status == 500 and "logits are not finite" in reply["error"]["message"]
        assert "not finite" in server.call(TEXT, BODY | {"stream": True})[1][-1]["error"]["message"]
        assert "no tokenizer.json" in server.call(TEXT, {"prompt": "a"})[1]["error"]["message"]
        assert server.call("/health")[0] == 200 and server.metric("blocks_used") == 0
        assert server.metric("requests_total", outcome="failed") == 2
