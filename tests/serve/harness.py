"""Real server processes on loopback, and plain ways to talk to them."""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import openai
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.tiny import FIXTURES, SMALL

PATIENCE_S = 300
COMMAND = [sys.executable, "-m", "cupyengine"]
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "CUPYENGINE_API_KEY"} | {
    "PYTHONPATH": str(Path(__file__).parents[2]),
    "OPENBLAS_NUM_THREADS": "1",
}
TINY = {"model": str(FIXTURES / "llama"), **SMALL}


def scripted(folder, **options):
    """The keys that put `scripted_plugin.py` in charge of the blocks."""
    plugin = Path(__file__).with_name("scripted_plugin.py")
    return {"plugins": [str(plugin)], "allocator": {"name": "scripted", "folder": str(folder), **options}}


def write_config(folder, config):
    (path := folder / "config.yaml").write_text(yaml.safe_dump(config))
    return str(path)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return found


class Server:
    def __init__(self, process, log):
        self.process, self.log = process, log
        wait_until(lambda: "/v1\n" in log.read_text() or process.poll() is not None)
        found = re.search(r"Serving (\S+) at http://127\.0\.0\.1:(\d+)/v1", log.read_text())
        assert found, log.read_text()
        self.model, self.port = found[1], int(found[2])

    def client(self, api_key="none"):
        return openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=api_key,
            max_retries=0,
            timeout=PATIENCE_S,
            http_client=openai.DefaultHttpxClient(trust_env=False),  # never through a proxy
        )

    def send(self, path, body=None, headers=None):
        """The connection, with the response still to be read. Only a dict is turned into JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def call(self, path, body=None, headers=None):
        return receive(self.send(path, body, headers))

    def metric(self, name, **labels):
        samples = (
            s for family in text_string_to_metric_families(self.call("/metrics")[1]) for s in family.samples
        )
        [value] = [s.value for s in samples if s.name == f"cupyengine_{name}" and s.labels == labels]
        return value

    def listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def receive(connection):
    """The status, and the JSON, the list of events or the text."""
    with closing(connection):
        response = connection.getresponse()
        text, kind = response.read().decode(), response.getheader("content-type")
    if kind.startswith("text/event-stream"):
        *events, done, rest = text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return response.status, [json.loads(event.removeprefix("data: ")) for event in events]
    return response.status, json.loads(text) if kind == "application/json" else text


@contextmanager
def running_server(folder, config, *flags, program=COMMAND, **environment):
    log = folder / "server.log"
    command = [*program, "serve", write_config(folder, config), "--port", "0", *flags]
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=ENVIRONMENT | environment)
    try:
        yield Server(process, log)
    finally:
        process.kill()
        process.wait()
