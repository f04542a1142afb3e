"""The response to a completion or chat request. It lasts as long as the request, and watches the client."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from cupyengine.serve.http.api_error import ApiError, ClientGone
from cupyengine.serve.http.async_engine import AsyncEngine
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.replies import Reply
from cupyengine.serve.http.request_handle import RequestHandle

_STREAM_HEADERS = [(b"content-type", b"text/event-stream; charset=utf-8"), (b"cache-control", b"no-cache")]


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(_encode(content), status, headers, "application/json")


class Answer(Response):
    """Starlette's own responses notice a disconnect only while they stream, and a queued request does not."""

    def __init__(self, async_engine: AsyncEngine, metrics: Metrics, reply: Reply) -> None:
        super().__init__()
        self._async_engine, self._metrics, self._reply = async_engine, metrics, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._async_engine.open(self._reply.completion) as handle:
            watcher = asyncio.create_task(_watch(receive, handle))
            try:
                await handle.next_update()  # so that a refusal has its own status, even for a stream
                if handle.completion.stream:
                    await self._stream(handle, send)
                else:
                    whole = self._reply.whole(await handle.next_update(), handle.requests)
                    self._metrics.count("answered")
                    await json_response(whole)(scope, receive, send)
            finally:
                watcher.cancel()

    async def _stream(self, handle: RequestHandle, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        outcome, last = "answered", b""
        try:
            async for deltas in handle.deltas():
                events = b"".join(_event(self._reply.chunk(delta)) for delta in deltas)
                await send({"type": "http.response.body", "body": events, "more_body": True})
            if handle.completion.include_usage:
                last = _event(self._reply.usage_chunk(handle.requests))
        except ClientGone:
            self._metrics.count("disconnected")
            return
        except ApiError as error:
            outcome, last = "failed", _event(error.body())
        self._metrics.count(outcome)
        await send({"type": "http.response.body", "body": last + b"data: [DONE]\n\n"})


async def _watch(receive: Receive, handle: RequestHandle) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    handle.updates.put_nowait(ClientGone())


def _event(content: Any) -> bytes:
    return b"data: " + _encode(content) + b"\n\n"


def _encode(content: Any) -> bytes:
    """ASCII alone: some clients split events at U+2028, and a message may quote a lone surrogate."""
    return json.dumps(content, separators=(",", ":")).encode()
