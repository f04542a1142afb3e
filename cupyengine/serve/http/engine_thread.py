"""The one thread that calls the engine. Whatever requests are open share each of its steps."""

import queue
import threading
import traceback
from collections.abc import Callable

from cupyengine.engine.engine import Engine
from cupyengine.engine.request import Request
from cupyengine.errors import InputError, with_type
from cupyengine.io.terminal import tell
from cupyengine.serve.http.api_error import ApiError
from cupyengine.serve.http.metrics import Metrics
from cupyengine.serve.http.request_handle import RequestHandle, Update

Updates = list[tuple[RequestHandle, Update]]


class EngineThread:
    """Owns the engine, and the handle of each request that is in it."""

    def __init__(
        self,
        engine: Engine,
        metrics: Metrics,
        deliver: Callable[[Updates], None],
        died: Callable[[str], None],
    ) -> None:
        """This thread calls `deliver` at most once a step, and `died`, with the cause, at most once."""
        self._engine, self._metrics, self._deliver, self._died = engine, metrics, deliver, died
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._handles: dict[Request, RequestHandle] = {}  # of the requests that have not ended
        self._streams: set[RequestHandle] = set()
        self._updates: Updates = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, handle: RequestHandle) -> None:
        self._inbox.put(lambda: self._admit(handle))

    def cancel(self, handle: RequestHandle) -> None:
        """Frees its blocks before the next step. It does nothing to a handle that has ended."""
        self._inbox.put(lambda: self._abort(handle))

    def stop(self) -> None:
        """Waits for the step in progress."""
        self._stopping = True
        self._inbox.put(lambda: None)
        self._thread.join()

    def _run(self) -> None:
        try:
            while not self._stopping:
                for _ in range(max(self._inbox.qsize(), 0 if self._engine.busy else 1)):
                    self._inbox.get()()
                if self._engine.busy:
                    self._step()
                self._metrics.observe(self._engine)
                if self._updates:
                    updates, self._updates = self._updates, []
                    self._deliver(updates)
        except BaseException as error:  # a plugin can fail in any way, and no request may be left waiting
            meant_for_users = isinstance(error, InputError)
            report = str(error) if meant_for_users else traceback.format_exc()
            tell(f"The engine has died: {report}")
            self._died(str(error) if meant_for_users else with_type(error))

    def _admit(self, handle: RequestHandle) -> None:
        """All of its prompts, or none."""
        completion, requests = handle.completion, []
        for index, prompt in enumerate(completion.prompts):
            try:
                requests.append(self._engine.prepare(prompt, completion.params, priority=completion.priority))
            except InputError as error:
                message = f"prompt {index}: {error}" if len(completion.prompts) > 1 else str(error)
                self._updates.append((handle, ApiError(400, message)))
                return
        if too_large := completion.too_large(sum(len(request.prompt) for request in requests)):
            self._updates.append((handle, ApiError(400, too_large, param="echo")))
            return
        handle.follow(requests)
        for request in requests:
            self._handles[request] = handle
            self._engine.submit(request)
        if completion.stream:
            self._streams.add(handle)
        self._updates.append((handle, []))

    def _abort(self, handle: RequestHandle) -> None:
        self._streams.discard(handle)
        for request in handle.requests:
            if self._handles.pop(request, None):
                self._engine.abort(request)

    def _step(self) -> None:
        for request in self._engine.step():
            if (handle := self._handles.pop(request, None)) is None:
                continue  # another of its handle's requests has just failed
            if request.error:
                self._abort(handle)
                self._updates.append((handle, ApiError(500, request.error)))
            elif not handle.completion.stream and handle.unfinished and _has_ended(handle):
                self._updates.append((handle, handle.take_deltas()))
        for handle in list(self._streams):
            if deltas := handle.take_deltas():
                self._updates.append((handle, deltas))
            if not handle.unfinished:
                self._streams.remove(handle)


def _has_ended(handle: RequestHandle) -> bool:
    return not any(request.unfinished or request.error for request in handle.requests)
