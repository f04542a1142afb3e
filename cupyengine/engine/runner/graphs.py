"""CUDA graphs for decode steps: a whole step, sampling included, is replayed with one call."""

import bisect
import logging
from collections.abc import Callable

from cupyengine.device import Graph
from cupyengine.engine.scheduler.step import Step
from cupyengine.models.op_factory import OpFactory

_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)


class DecodeGraphs:
    """Owns a graph for each batch size, captured when it is first needed. A batch is padded to the next."""

    def __init__(self, factory: OpFactory) -> None:
        self.captured: dict[int, Graph] = {}
        self.sizes: list[int] = []
        """Empty if every step runs eagerly."""
        self._device = factory.device
        if factory.wants_graphs and factory.uncapturable:
            reasons = ", ".join(factory.uncapturable)
            logging.getLogger("cupyengine").warning(
                "Decode steps run eagerly: %s cannot be captured.", reasons
            )
        elif factory.wants_graphs:
            most = min(factory.limits.max_num_seqs, factory.limits.max_num_batched_tokens)
            self.sizes = sorted({min(size, most) for size in _SIZES})

    def size_for(self, step: Step) -> int:
        """The size of the graph that serves this step, or 0 to run it eagerly."""
        at = bisect.bisect_left(self.sizes, len(step.seqs))
        return self.sizes[at] if at < len(self.sizes) and step.decode_only else 0

    def replay(self, size: int, compute: Callable[[bool], None]) -> None:
        """`compute(graphed)` makes a step's launches."""
        if size not in self.captured:
            self.captured[size] = self._device.capture(lambda: compute(True))
        self.captured[size].replay()
