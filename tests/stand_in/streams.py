"""Queues of work. Nothing in them runs until something waits for it, so a buffer reused too early shows."""

from collections import deque
from dataclasses import dataclass
from time import perf_counter as clock

from cupyengine.errors import KernelError
from tests.stand_in.errors import Refused


class Card:
    """Owns a card's streams, its count of bytes in use, and the fault that has spoilt its context."""

    def __init__(self, index, model):
        self.index, self.model = index, model
        self.used_bytes = 0
        self.fault = None
        self.streams = []
        self.default_stream = Stream(self, blocking=False)

    def drain(self):
        for stream in self.streams:
            stream.mark().reach()

    def require_no_fault(self):
        if self.fault:
            raise Refused("LaunchFailure", self.fault)


@dataclass
class Capture:
    work: list
    relaxed: bool
    """Memory may be allocated and freed meanwhile."""
    invalidated: bool = False


class Stream:
    """Owns a queue, or the graph that is being captured in its place."""

    def __init__(self, card, *, blocking):
        self.card, self.blocking = card, blocking
        self.capture = None
        self.queue, self.finished = deque(), 0
        card.streams.append(self)

    def submit(self, work):
        if self.capture and self.capture.invalidated:
            raise Refused("StreamCaptureInvalidated", "an earlier call has invalidated the capture")
        if self.capture:
            self.capture.work.append(work)
            return
        for other in self._ordered_with():
            other.forbid_in_capture("using the default stream", "StreamCaptureImplicit")
            if other.queue:
                self.queue.append(other.mark().wait)
        self.queue.append(work)

    def mark(self):
        return Mark(self, self.finished + len(self.queue))

    def synchronize(self):
        self.forbid_in_capture("waiting for the stream")
        self.submit(lambda: None)
        self.mark().wait()

    def forbid_in_capture(self, what, status="StreamCaptureUnsupported"):
        if self.capture:
            self.capture.invalidated = True
            raise Refused(status, f"{what} is not allowed during capture")

    def _ordered_with(self):
        """Work on the default stream takes turns with that on every blocking stream."""
        if self is self.card.default_stream:
            return [stream for stream in self.card.streams if stream.blocking]
        return [self.card.default_stream] if self.blocking else []


@dataclass(frozen=True)
class Mark:
    """The point that a stream reaches when it has finished `count` pieces of work."""

    stream: Stream
    count: int

    @property
    def reached(self):
        return self.stream.finished >= self.count

    def wait(self):
        self.reach()
        self.stream.card.require_no_fault()

    def reach(self):
        """After a fault, as on a card, nothing more runs."""
        stream, card = self.stream, self.stream.card
        while not self.reached:
            try:
                if not card.fault:
                    stream.queue[0]()
            except (KernelError, Refused) as error:
                card.fault = str(error)
            stream.queue.popleft()
            stream.finished += 1


class Event:
    def __init__(self, card, *, timed):
        self.card, self.timed = card, timed
        self.seconds = None
        self._mark = self._captured_in = None

    def record(self, stream):
        if stream.card is not self.card:
            raise Refused("InvalidResourceHandle", "the event and the stream belong to different cards")
        stream.submit(self._stamp)
        self._mark, self._captured_in = stream.mark(), stream.capture

    def mark(self):
        """None if it has never been recorded."""
        if self._captured_in:
            self._captured_in.invalidated = True
            raise Refused("CapturedEvent", "the event was recorded during capture")
        return self._mark

    def _stamp(self):
        self.seconds = clock() if self.timed else None
