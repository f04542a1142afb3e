"""What `serve` and `run` with replicas refuse before they start anything."""

import socket
import sys

import pytest

from cupyengine.cli import main
from tests.serve.harness import TINY, write_config

WORKLOAD = "workload={requests: 4, prompt_len: 4, output_len: 4, rate: 2}"


@pytest.fixture
def refusal(tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("CUPYENGINE_API_KEY", raising=False)

    def refuse(command, *arguments, config=TINY | {"prompts": ["a"]}):
        with pytest.raises(SystemExit) as caught:
            main([command, write_config(tmp_path, config), *arguments])
        assert caught.value.code == 2
        [line] = capsys.readouterr().err.splitlines()
        return line

    return refuse


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("fastapi", ["serve"], "serve"),
        ("uvicorn", ["serve"], "serve"),
        ("prometheus_client", ["serve"], "serve"),
        ("ray", ["run", "--set", "replicas=2"], "ray"),
        ("pyarrow", ["run", "--set", "ray_address=auto"], "ray"),
    ],
)
def test_a_missing_extra_is_named(refusal, monkeypatch, module, arguments, extra):
    monkeypatch.setitem(sys.modules, module, None)
    line = refusal(*arguments)
    assert f"needs {module};" in line and f'pip install ".[{extra}]"' in line


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        ("serve", ["replicas=2"], "--set replicas: `replicas` is for `run`"),
        ("serve", ["matrix.seed=[1, 2]"], "a server runs one engine"),
        ("run", ["replicas=0"], "--set replicas: replicas: must be greater than or equal to 1"),
        ("run", ["ray_address=localhost"], "must be the HOST:PORT"),
        ("run", ["ray_address=127.0.0.1:70000"], "must be the HOST:PORT"),
        ("run", ["replicas=2", "device=cuda:1"], "Ray gives each replica its GPU"),
    ],
)
def test_a_bad_key_is_named(refusal, command, settings, words):
    assert words in refusal(command, *(f"--set={setting}" for setting in settings))


def test_replicas_refuse_arrival_times(refusal):
    assert "workload.rate: replicas take" in refusal(
        "run", "--set=replicas=2", "--set", WORKLOAD, config=TINY
    )


def test_a_simulation_refuses_replicas(refusal):
    assert "is of one engine" in refusal("simulate", "--set=replicas=2", "--set", WORKLOAD, config=TINY)


def test_an_empty_api_key_does_not_open_the_server(refusal, monkeypatch):
    monkeypatch.setenv("CUPYENGINE_API_KEY", "")
    assert "not empty" in refusal("serve")


def test_a_taken_port_is_found_before_the_model_loads(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal("serve", "--port", str(port), config={"model": "./missing"})
    assert f"cannot listen on '127.0.0.1', port {port}: Address already in use" in line


def test_an_address_with_no_ray_is_refused(refusal):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert f"cannot join Ray at {address}" in refusal("run", "--set", f"ray_address={address}")
