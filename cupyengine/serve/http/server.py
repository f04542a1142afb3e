"""Loads the engine, listens, and drains when it is told to stop."""

import ipaddress
import resource
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import uvicorn

from cupyengine.config.generation_config import describe
from cupyengine.engine.build import load
from cupyengine.errors import InputError
from cupyengine.io.terminal import tell
from cupyengine.runs.run_config import RunConfig
from cupyengine.serve.http.app import Api
from cupyengine.serve.http.bodies import SAMPLING_KEYS
from cupyengine.serve.http.writing import TimedProtocol

_BACKLOG = 2048
_OPEN_FILES = 16384  # the usual 1,024 would run out before the queue does


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A further Ctrl-C ends the process at once, even if a kernel hangs."""
        super().handle_exit(sig, frame)
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def serve(run: RunConfig, host: str, port: int, api_key: str | None) -> bool:
    """Returns whether the engine was still alive at the end."""
    given = run.sampling.model_dump(exclude_unset=True)
    defaults = {key: value for key, value in given.items() if key in SAMPLING_KEYS}
    with _naming(host, port):  # before the model loads, so that a taken port is found at once
        listener = _bind(host, port)
    with listener:
        loaded = load(run.options(), registry=run.registry)
        suggested = {key: value for key, value in loaded.sampling_defaults.items() if key not in defaults}
        api = Api(loaded, suggested | defaults, api_key)
        _allow_open_files()
        config = uvicorn.Config(
            api.app, http=TimedProtocol, lifespan="on", ws="none", log_level="warning", backlog=_BACKLOG
        )
        server = _Server(config)
        # uvicorn raises a signal again once it has drained. With this handler, that is a normal exit.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with _naming(host, port):
            listener.listen(_BACKLOG)

        address, port = listener.getsockname()[:2]
        for source, values in (("`sampling`", defaults), ("the model's generation_config.json", suggested)):
            if values:
                tell(f"Defaults from {source}: {describe(values)}")
        if front_ends := loaded.hardware.front_ends:
            tell(f"Front end: {front_ends}.")
        if api_key is None and not ipaddress.ip_address(address).is_loopback:
            tell("There is no API key, so anyone who can reach this address can use the server.")
        tell(f"Serving {api.model} at http://{f'[{address}]' if ':' in address else address}:{port}/v1")
        server.run([listener])
    return api.async_engine.failure is None


def _bind(host: str, port: int) -> socket.socket:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    listener = socket.socket(family, kind, protocol)  # asyncio sets TCP_NODELAY only if the protocol is named
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError:
        listener.close()
        raise
    return listener


@contextmanager
def _naming(host: str, port: int) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"cannot listen on {host!r}, port {port}: {cause}") from None


def _allow_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS may allow less than its hard limit says
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
