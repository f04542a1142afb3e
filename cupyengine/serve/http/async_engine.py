"""The event loop's side of the engine: it takes requests while there is room, and hands out their updates."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from cupyengine.engine.engine import Engine
from cupyengine.serve.http.api_error import ApiError
from cupyengine.serve.http.bodies import CompletionRequest
from cupyengine.serve.http.engine_thread import EngineThread, Updates
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.request_handle import RequestHandle, count_ended

MAX_QUEUED = 2048
"""Choices, beyond the `max_num_seqs` that can run."""


class AsyncEngine:
    """
    Owns the queue's places. A choice gives its place back when it has been generated, however long its
    client takes to read it. Only the event loop's thread calls this class, so it needs no lock.
    """

    def __init__(self, engine: Engine, metrics: Metrics) -> None:
        self.failure: str | None = None
        """Why the engine died, if it has."""
        self._engine, self._metrics = engine, metrics
        self._capacity = engine.scheduler.limits.max_num_seqs + MAX_QUEUED
        self._open: dict[RequestHandle, int] = {}  # with the places that each still has
        self._choices = 0
        metrics.choices_open.set_function(lambda: self._choices)

    @contextmanager
    def running(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()

        def deliver(updates: Updates) -> None:
            loop.call_soon_threadsafe(self._hand_out, updates)

        def died(cause: str) -> None:
            loop.call_soon_threadsafe(self._fail_all, cause)

        self._thread = EngineThread(self._engine, self._metrics, deliver, died)
        try:
            yield
        finally:
            self._thread.stop()

    def check_health(self) -> None:
        if self.failure:
            raise ApiError(503, self.failure, code="engine_dead")

    @contextmanager
    def open(self, completion: CompletionRequest) -> Iterator[RequestHandle]:
        """However the block is left, the request's work ends and its blocks are freed."""
        self.check_health()
        if self._choices + completion.choices > self._capacity:
            message = f"the queue is full: {self._choices:,} choices are open, of {self._capacity:,} at most"
            raise ApiError(429, message, code="queue_full")
        handle = RequestHandle(completion)
        self._open[handle] = completion.choices
        self._choices += completion.choices
        self._thread.submit(handle)
        try:
            yield handle
        finally:
            self._choices -= self._open.pop(handle)
            self._thread.cancel(handle)

    def _fail_all(self, cause: str) -> None:
        self.failure = f"the engine has died: {cause}"
        self._hand_out([(handle, ApiError(500, self.failure, code="engine_dead")) for handle in self._open])

    def _hand_out(self, updates: Updates) -> None:
        for handle, update in updates:
            if handle in self._open:
                ended = self._open[handle] if isinstance(update, Exception) else count_ended(update)
                self._open[handle] -= ended
                self._choices -= ended
                handle.updates.put_nowait(update)
