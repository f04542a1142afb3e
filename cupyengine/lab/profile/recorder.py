"""Times each call of an operation by the device's clock, whether it is launched eagerly or from a graph.

A timestamp goes into the device's queue wherever an operation starts or ends. A graph captures those with
its other launches, so a graphed step is timed as the graph that it is.
"""

import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from cupyengine.device import Device, Graph
from cupyengine.errors import InputError
from cupyengine.lab.profile.host_time import HostTime
from cupyengine.lab.profile.results import ProfiledCall, StepRecord
from cupyengine.lab.profile.timestamps import SLOTS, Timestamps


@dataclass(eq=False)
class _Site:
    """A call of an operation as it was launched or captured. In a graph, every replay repeats it."""

    kind: str
    variant: str
    least_bytes: Callable[[], int | None]
    first_slot: int
    own_slots: list[int] = field(default_factory=list)
    """Each ends a stretch of time that is this call's, and not that of an operation that it called."""
    launches: int = 0


@dataclass
class _Segment:
    """Calls whose timestamps fill the slots from 0, and are read back together."""

    graphed: bool = False
    sites: list[_Site] = field(default_factory=list)
    slots: int = 0


class Recorder:
    """Owns the timestamps in flight, and adds each call to the step in which it was launched."""

    def __init__(self, device: Device, host: HostTime) -> None:
        self.timestamps = Timestamps(device)
        self.step = StepRecord(False, 0, 0)
        """The step that is being launched."""
        self._device, self._host, self._capture = device, host, device.capture
        self._segment = _Segment()
        self._open: list[_Site] = []
        self._launches = 0  # the device's count at the last timestamp
        self._unread: deque[tuple[StepRecord, Callable[[], list[ProfiledCall]]]] = deque()

    @contextmanager
    def operation(self, kind: str, variant: str, least_bytes: Callable[[], int | None]) -> Iterator[None]:
        """Around a call of an operation. In a graph, `least_bytes` is asked again at each replay."""
        with self._host.phase("profiling"):
            if self._segment.slots > SLOTS // 2 and not (self._open or self._segment.graphed):
                self.flush()
            # In a graph there is no gap to leave out, so one operation's end serves as the next one's start.
            segment = self._segment
            if not (segment.graphed and segment.slots and self._launches == self._device.launches):
                self._stamp()
            site = _Site(kind, variant, least_bytes, segment.slots - 1)
            segment.sites.append(site)
            self._open.append(site)
        try:
            with self._host.launching(f"{kind} {variant}", executes=not segment.graphed):
                yield
            with self._host.phase("profiling"):
                self._stamp()
        finally:
            self._open.pop()

    def capture(self, work: Callable[[], object]) -> Graph:
        """Takes the place of `Device.capture`."""
        if self._open:  # an operation's own graph is part of that operation
            return self._capture(work)
        began = time.perf_counter()
        with self._host.phase("capture"):
            self.flush()
            segment = self._segment = _Segment(graphed=True)
            try:
                graph = self._capture(work)
            finally:
                self._segment = _Segment()
        self.step.host_spans.append(("capture a graph", began, time.perf_counter()))

        def replay() -> None:
            self.flush()
            self._device.launches -= graph.launches  # the outer graph has counted them
            with self._host.launching("graph replay", executes=True):
                graph.replay()
            self._read_back(segment)

        return Graph(self._device, replay, graph.launches)

    def flush(self) -> None:
        """Queues the reading of the eager calls so far, which frees their slots."""
        segment, self._segment = self._segment, _Segment()
        self._read_back(segment)

    def collect(self, step: StepRecord) -> None:
        """Waits for the calls of this step, which must be the oldest that has not been collected."""
        while self._unread and self._unread[0][0] is step:
            step.calls += self._unread.popleft()[1]()

    def _stamp(self) -> None:
        segment, launches = self._segment, self._device.launches
        if segment.slots == SLOTS:
            raise InputError(f"--profile has room for {SLOTS:,} timestamps in one graph or one operation")
        if self._open:
            self._open[-1].own_slots.append(segment.slots)
            self._open[-1].launches += launches - self._launches
        self.timestamps.take(segment.slots)
        segment.slots, self._launches = segment.slots + 1, launches

    def _read_back(self, segment: _Segment) -> None:
        if not segment.sites:
            return
        with self._host.phase("profiling"):
            read, cost_s = self.timestamps.read(segment.slots), self.timestamps.cost_s
            least = [site.least_bytes() for site in segment.sites]  # now, while the batch is this step's

        def calls() -> list[ProfiledCall]:
            with self._host.phase("wait"):
                times = read()
            return [
                ProfiledCall(
                    *(site.kind, site.variant, site.launches, nbytes, segment.graphed),
                    start_s=times[site.first_slot],
                    end_s=times[site.own_slots[-1]],
                    own_s=sum(times[slot] - times[slot - 1] - cost_s for slot in site.own_slots),
                )
                for site, nbytes in zip(segment.sites, least, strict=True)
            ]

        self._unread.append((self.step, calls))
