"""The CPU device's clock, which stands still while other programs have the core."""

import time
from collections.abc import Callable
from pathlib import Path

_SCHEDULER_STATS = Path("/proc/thread-self/schedstat")


def own_time(work: Callable[[], object]) -> float:
    """Wall-clock seconds, less this thread's wait for a core. Sleep counts, and so does waiting on BLAS."""
    queued, start, computed = _queued_s(), time.perf_counter(), time.thread_time()
    work()
    computed, wall = time.thread_time() - computed, time.perf_counter() - start
    # A wait may have fallen just outside the interval, and nothing takes less than its own CPU time.
    return max(wall - (_queued_s() - queued), min(computed, wall))


def _queued_s() -> float:
    """Only Linux says."""
    try:
        return int(_SCHEDULER_STATS.read_bytes().split()[1]) / 1e9
    except OSError:
        return 0.0
