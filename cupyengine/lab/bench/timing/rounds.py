"""Takes rounds of several timed things in turn, so that drift in the machine falls on all alike."""

import math
import statistics
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from cupyengine.device import Device

MOST_ROUNDS = 25
SHORTEST_ROUND_S = 2e-3
"""Long enough that the clock's resolution and the first launch's latency do not show."""

clock = time.perf_counter

Key = TypeVar("Key", bound=Hashable)
Round: TypeAlias = Callable[[], float]
"""Does one round, and returns its seconds per call."""


@dataclass(frozen=True)
class TimeBudget:
    """From pytest-benchmark's `--benchmark-min-rounds` and `--benchmark-max-time`."""

    min_rounds: int = 5
    max_time_s: float = 1.0

    def enough(self, rounds: int, spent_s: float) -> bool:
        return rounds >= self.min_rounds and (rounds >= MOST_ROUNDS or spent_s >= self.max_time_s)


@dataclass(frozen=True)
class Timed:
    round: Round
    calls: int = 1
    """In a round."""


def interleave(timed: Mapping[Key, Timed], budget: TimeBudget) -> dict[Key, list[float]]:
    """The seconds per call of each round. The order turns about, so none always follows the same one."""
    samples: dict[Key, list[float]] = {key: [] for key in timed}
    order = list(timed)
    while order:
        for key in order:
            samples[key].append(timed[key].round())
        order = [
            key
            for key in reversed(order)
            if not budget.enough(len(samples[key]), sum(samples[key]) * timed[key].calls)
        ]
    return samples


def on_device(
    device: Device,
    work: Callable[[], object],
    calls: int = 1,
    *,
    before: Callable[[], None],
    repeat: bool = True,
) -> Timed:
    """
    Times `work`, which makes `calls` calls, by the device's clock. `before` is left out of the time.
    With `repeat`, a round does short work many times over.
    """

    def take(times: int) -> float:
        def queue() -> None:
            for _ in range(times):
                work()

        before()
        return device.elapsed(queue) / (times * calls)

    once = take(1) * calls  # also the warm-up
    times = math.ceil(SHORTEST_ROUND_S / max(once, 1e-6)) if repeat else 1
    return Timed(lambda: take(times), times * calls)


def on_host(work: Callable[[], object], calls: int = 1) -> Timed:
    """Times `work`, called `calls` times a round, by the host's clock."""

    def take() -> float:
        start = clock()
        for _ in range(calls):
            work()
        return (clock() - start) / calls

    return Timed(take, calls)


def noise(first: Sequence[float], second: Sequence[float]) -> float:
    """How far apart two timings of the same thing are, as a share. A smaller difference means nothing."""
    low, high = sorted(map(statistics.median, (first, second)))
    return high / low - 1


class RunningTotal:
    """A timer for pytest-benchmark that moves only by measured time. Its own would time the enqueue."""

    def __init__(self) -> None:
        self._total = 0.0
        self.__name__ = "running_total"

    def __call__(self) -> float:
        return self._total

    def advance(self, seconds: float) -> None:
        self._total += seconds
