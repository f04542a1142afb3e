"""A client that stops reading, or asks for a huge reply, harms nobody else."""

import asyncio
import http.client
import itertools
import json
import signal
import socket
import sys
from contextlib import closing

import pytest

from cupyengine.serve.http.api_error import ClientGone
from cupyengine.serve.http.bodies import read_completion
from cupyengine.serve.http.writing import BodyWriter, Lazy
from tests.serve.harness import PATIENCE_S, TINY, running_server, wait_until
from tests.serve.refusals import TEXT

HUGE = {"prompt": [7] * 120, "echo": True, "logprobs": 128, "n": 64, "max_tokens": 1}  # about 25 MB

# A queue that one such request fills. The timeout is endless until the test sends SIGUSR1.
LAUNCHER = """
import signal, sys
from cupyengine.cli import main
from cupyengine.serve.http import async_engine, writing
async_engine.MAX_QUEUED, writing.WRITE_TIMEOUT_S = 64, 1e6
signal.signal(signal.SIGUSR1, lambda *_: setattr(writing, "WRITE_TIMEOUT_S", 0.2))
main(sys.argv[1:])
"""


def never_read(server, body):
    """The connection, once the reply has begun."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.sock.settimeout(PATIENCE_S)
    connection.sock.connect(("127.0.0.1", server.port))
    connection.request("POST", TEXT, json.dumps(body))
    assert connection.sock.recv(12) == b"HTTP/1.1 200"
    return closing(connection)


def test_a_reply_that_is_never_read_holds_no_place_and_no_shutdown(tmp_path):
    with running_server(tmp_path, TINY, program=[sys.executable, "-c", LAUNCHER]) as server:
        with never_read(server, HUGE | {"stream": True}):
            wait_until(lambda: server.metric("choices_open") == 0)
            assert server.call(TEXT, {"prompt": "a", "n": 9, "max_tokens": 1})[0] == 200
            assert server.metric("requests_total", outcome="answered") == 1
        wait_until(lambda: server.metric("requests_total", outcome="disconnected") == 1)

        server.process.send_signal(signal.SIGUSR1)
        with never_read(server, HUGE), never_read(server, HUGE | {"stream": True}):
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(PATIENCE_S) == 0
        assert "ERROR" not in server.log.read_text()


def test_a_large_reply_is_computed_as_it_is_sent_and_others_have_their_turns():
    computed, bodies, turns = [], [], []

    async def send(message):
        bodies.append(message.get("body", b""))

    async def write(gone):
        items = (computed.append(number) or Lazy(a=iter(["é" * 100])) for number in range(2000))
        writer = BodyWriter(send, {}, gone)
        writing = asyncio.create_task(writer.write(Lazy(items=items, none=iter([]))))
        while not writing.done():
            turns.append(len(computed))
            await asyncio.sleep(0)
        await writing
        await writer.flush(last="")

    asyncio.run(write(lambda: False))
    assert json.loads(b"".join(bodies)) == {"items": [{"a": ["é" * 100]}] * 2000, "none": []}
    assert max(later - earlier for earlier, later in itertools.pairwise(turns)) < 120

    computed.clear()
    with pytest.raises(ClientGone):
        asyncio.run(write(lambda: True))
    assert len(computed) < 120


@pytest.mark.parametrize(("logprobs", "max_tokens"), [(128, 512), (1, 65536), (0, 10**6), (None, 10**6)])
def test_log_probabilities_cannot_fill_the_memory(logprobs, max_tokens):
    body = {"prompt": ["a", "b"], "n": 64, "logprobs": logprobs, "max_tokens": 10**6, "min_tokens": 600}
    assert read_completion(body, {}).params.max_tokens == max_tokens
