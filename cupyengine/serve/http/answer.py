"""The response to a completion or chat request. It lasts as long as the request, and watches the client."""

import asyncio
from collections.abc import Mapping
from typing import Any

from fastapi import Response
from starlette.types import Receive, Scope, Send

from cupyengine.serve.http.api_error import ApiError, ClientGone
from cupyengine.serve.http.async_engine import AsyncEngine
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.replies import Reply
from cupyengine.serve.http.request_handle import RequestHandle
from cupyengine.serve.http.writing import BodyWriter, encode

_WHOLE_HEADERS = {"content-type": "application/json"}
_STREAM_HEADERS = {"content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache"}
_EVENT = ("data: ", "\n\n")


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(content), status, headers, "application/json")


class Answer(Response):
    """Starlette's own responses notice a disconnect only while they stream, and a queued request does not."""

    def __init__(self, async_engine: AsyncEngine, metrics: Metrics, reply: Reply) -> None:
        super().__init__()
        self._async_engine, self._metrics, self._reply = async_engine, metrics, reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        stream = self._reply.completion.stream
        with self._async_engine.open(self._reply.completion) as handle:
            watcher = asyncio.create_task(_watch(receive, handle))
            writer = BodyWriter(send, _STREAM_HEADERS if stream else _WHOLE_HEADERS, watcher.done)
            try:
                await handle.next_update()  # so that a refusal has its own status, even for a stream
                self._metrics.count(await (self._stream if stream else self._whole)(handle, writer))
            except ClientGone:
                self._metrics.count("disconnected")
            finally:
                watcher.cancel()

    async def _whole(self, handle: RequestHandle, writer: BodyWriter) -> str:
        await writer.write(self._reply.whole(await handle.next_update(), handle.requests))
        await writer.flush(last="")
        return "answered"

    async def _stream(self, handle: RequestHandle, writer: BodyWriter) -> str:
        await writer.flush()
        outcome = "answered"
        try:
            async for deltas in handle.deltas():
                for chunk in self._reply.chunks(deltas, handle.requests):
                    await writer.write(chunk, *_EVENT)
                await writer.flush()
            if handle.completion.include_usage:
                await writer.write(self._reply.usage_chunk(handle.requests), *_EVENT)
        except ApiError as error:
            outcome = "failed"
            await writer.write(error.body(), *_EVENT)
        await writer.flush(last="[DONE]".join(_EVENT))
        return outcome


async def _watch(receive: Receive, handle: RequestHandle) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    handle.updates.put_nowait(ClientGone())
