"""Sends a reply in pieces, so that neither its size nor a client that stops reading holds up anyone else."""

import asyncio
import json
from collections.abc import Callable, Iterator
from typing import Any, cast

from starlette.types import Send
from uvicorn.protocols.http.auto import AutoHTTPProtocol

from cupyengine.serve.http.api_error import ClientGone

WRITE_TIMEOUT_S = 30.0
_PIECE = 2**16  # characters

encode = json.JSONEncoder(separators=(",", ":")).encode
"""ASCII alone: some clients split events at U+2028, and a message may quote a lone surrogate."""


class Lazy(dict[str, Any]):
    """A JSON object whose values may be iterators, or Lazy too. They are computed as they are sent."""


def json_pieces(value: Any) -> Iterator[str]:
    if isinstance(value, Lazy):
        yield "{"
        for place, (key, item) in enumerate(value.items()):
            yield f'{"," if place else ""}"{key}":'
            yield from json_pieces(item)
        yield "}"
    elif isinstance(value, Iterator):
        yield "["
        for place, item in enumerate(value):
            yield "," if place else ""
            yield from json_pieces(item)
        yield "]"
    else:
        yield encode(value)


class BodyWriter:
    """Owns the part of a 200 response that is not sent yet, which is never much more than one piece."""

    def __init__(self, send: Send, headers: dict[str, str], gone: Callable[[], bool]) -> None:
        self._send, self._headers, self._gone = send, headers, gone
        self._parts: list[str] = []
        self._size = 0
        self._started = False

    async def write(self, value: Any, before: str = "", after: str = "") -> None:
        """`value` as JSON, between two texts."""
        self._parts.append(before)
        for piece in json_pieces(value):
            self._parts.append(piece)
            self._size += len(piece)
            if self._size >= _PIECE:
                await self.flush()
                await asyncio.sleep(0)  # a fast reader never makes `send` wait, and others need their turn
        self._parts.append(after)

    async def flush(self, last: str | None = None) -> None:
        """With `last`, the response ends in that text. Raises ClientGone if nobody is there to read it."""
        if self._gone():
            raise ClientGone
        body = "".join([*self._parts, last or ""]).encode()
        self._parts, self._size = [], 0
        if not self._started:
            self._started = True
            headers = self._headers | ({} if last is None else {"content-length": str(len(body))})
            raw = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": raw})
        await self._send({"type": "http.response.body", "body": body, "more_body": last is None})


class TimedProtocol(AutoHTTPProtocol):  # type: ignore[misc, valid-type]
    """
    Drops a connection whose socket has taken nothing for WRITE_TIMEOUT_S. uvicorn would wait for ever,
    even to close it, and so would a shutdown.
    """

    _stalled: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._socket.set_write_buffer_limits(0)  # writing is then paused whenever a byte is waiting
        super().connection_made(transport)

    def pause_writing(self) -> None:
        self._stalled = asyncio.get_running_loop().call_later(WRITE_TIMEOUT_S, self._socket.abort)
        super().pause_writing()

    def resume_writing(self) -> None:
        self._stop_timer()
        super().resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(error)

    def _stop_timer(self) -> None:
        if self._stalled:
            self._stalled.cancel()
