"""The response to a completion or chat request. It lasts as long as the order, and watches the client."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from cupyengine.serve.http.api_error import ApiError, ClientGone
from cupyengine.serve.http.async_engine import Desk
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.replies import Reply
from cupyengine.serve.http.request_handle import Ticket

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(content), status, headers, "application/json")


class Answer(Response):
    """Starlette's own responses notice a disconnect only while they stream, and a queued order does not."""

    def __init__(self, desk: Desk, metrics: Metrics, reply: Reply) -> None:
        super().__init__()
        self._desk, self._metrics, self._reply = desk, metrics, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._desk.ticket(self._reply.order) as ticket:
            watcher = asyncio.create_task(_watch(receive, ticket))
            try:
                await ticket.next_update()  # so that a refusal has its own status, even for a stream
                if ticket.order.stream:
                    await self._stream(ticket, send)
                else:
                    whole = self._reply.whole(await ticket.next_update(), ticket.requests)
                    self._metrics.count("answered")
                    await json_response(whole)(scope, receive, send)
            finally:
                watcher.cancel()

    async def _stream(self, ticket: Ticket, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        outcome, last = "answered", b""
        try:
            async for deltas in ticket.deltas():
                events = b"".join(_event(self._reply.chunk(delta)) for delta in deltas)
                await send({"type": "http.response.body", "body": events, "more_body": True})
            if ticket.order.include_usage:
                last = _event(self._reply.usage_chunk(ticket.requests))
        except ClientGone:
            self._metrics.count("disconnected")
            return
        except ApiError as error:
            outcome, last = "failed", _event(error.body())
        self._metrics.count(outcome)
        await send({"type": "http.response.body", "body": last + b"data: [DONE]\n\n"})


async def _watch(receive: Receive, ticket: Ticket) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    ticket.updates.put_nowait(ClientGone())


def _event(content: Any) -> bytes:
    return b"data: " + _encode(content) + b"\n\n"


def _encode(content: Any) -> bytes:
    """ASCII alone: some clients split events at U+2028, and a message may quote a lone surrogate."""
    return json.dumps(content, separators=(",", ":")).encode()
