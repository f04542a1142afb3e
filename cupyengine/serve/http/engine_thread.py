"""The one thread that calls the engine. Whatever orders are open share each of its steps."""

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
from cupyengine.serve.http.request_handle import Ticket, Update

Mail = list[tuple[Ticket, Update]]


class EngineThread:
    def __init__(
        self, engine: Engine, metrics: Metrics, deliver: Callable[[Mail], None], died: Callable[[str], None]
    ) -> None:
        """This thread calls `deliver` at most once a step, and `died`, with the cause, at most once."""
        self._engine, self._metrics, self._deliver, self._died = engine, metrics, deliver, died
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._tickets: dict[Request, Ticket] = {}  # of the requests that have not ended
        self._streams: set[Ticket] = set()
        self._mail: Mail = []
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def submit(self, ticket: Ticket) -> None:
        self._inbox.put(lambda: self._admit(ticket))

    def cancel(self, ticket: Ticket) -> None:
        """Frees its blocks before the next step. It does nothing to a ticket that has ended."""
        self._inbox.put(lambda: self._abort(ticket))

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
                if self._mail:
                    mail, self._mail = self._mail, []
                    self._deliver(mail)
        except BaseException as error:  # a plugin can fail in any way, and no request may be left waiting
            meant_for_users = isinstance(error, InputError)
            report = str(error) if meant_for_users else traceback.format_exc()
            tell(f"The engine has died: {report}")
            self._died(str(error) if meant_for_users else with_type(error))

    def _admit(self, ticket: Ticket) -> None:
        """All of its prompts, or none."""
        order, requests = ticket.order, []
        for index, prompt in enumerate(order.prompts):
            try:
                requests.append(self._engine.prepare(prompt, order.params))
            except InputError as error:
                message = f"prompt {index}: {error}" if len(order.prompts) > 1 else str(error)
                self._mail.append((ticket, ApiError(400, message)))
                return
        ticket.follow(requests)
        for request in requests:
            self._tickets[request] = ticket
            self._engine.submit(request)
        if order.stream:
            self._streams.add(ticket)
        self._mail.append((ticket, []))

    def _abort(self, ticket: Ticket) -> None:
        self._streams.discard(ticket)
        for request in ticket.requests:
            if self._tickets.pop(request, None):
                self._engine.abort(request)

    def _step(self) -> None:
        for request in self._engine.step():
            if (ticket := self._tickets.pop(request, None)) is None:
                continue  # another of its ticket's requests has just failed
            if request.error:
                self._abort(ticket)
                self._mail.append((ticket, ApiError(500, request.error)))
            elif not ticket.order.stream and ticket.unfinished and _has_ended(ticket):
                self._mail.append((ticket, ticket.take_deltas()))
        for ticket in list(self._streams):
            if deltas := ticket.take_deltas():
                self._mail.append((ticket, deltas))
            if not ticket.unfinished:
                self._streams.remove(ticket)


def _has_ended(ticket: Ticket) -> bool:
    return not any(request.unfinished or request.error for request in ticket.requests)
