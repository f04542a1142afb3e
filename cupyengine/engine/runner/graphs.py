"""CUDA graphs for short steps: a whole step, sampling included, is replayed with one call."""

import bisect
import logging
from collections.abc import Callable
from typing import NamedTuple

from cupyengine.device import Graph
from cupyengine.engine.scheduler.step import Step
from cupyengine.models.op_factory import MOST_GRAPHED_TOKENS, OpFactory
from cupyengine.registry.kinds import KINDS

_SEQS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
_TOKENS = sorted({*_SEQS, *range(1, 8), 12, *range(256, MOST_GRAPHED_TOKENS + 1, 64)})
# Past about this many multiply-adds the GPU takes longer than Python does to launch the step, so a graph
# gains nothing, and cuBLAS, which cannot be captured, is the faster product.
_SHORT_STEP = 5e11


class Shape(NamedTuple):
    """What a graph's launches depend on. A step is padded up to it."""

    seqs: int
    tokens: int = 0
    """0 for a decode step, which has one for each sequence."""
    sampled: int = 0
    """The rows of logits, if it is not a decode step."""
    prefill: bool = False
    """Whether a sequence has more rows than decode attention takes."""


class StepGraphs:
    """Owns a graph for each shape, captured when it is first needed."""

    def __init__(self, factory: OpFactory) -> None:
        self.captured: dict[Shape, Graph] = {}
        self._device, self._queries = factory.device, factory.decode_queries
        self._most_sampled = factory.max_sampled_rows
        self._decode: list[Shape] = []  # by the number of sequences; empty if every step runs eagerly
        self._tokens: list[int] = []  # empty if only decode steps have graphs
        if factory.wants_graphs and factory.uncapturable:
            reasons = ", ".join(factory.uncapturable)
            logging.getLogger("cupyengine").warning(
                "Decode steps run eagerly: %s cannot be captured.", reasons
            )
        elif factory.wants_graphs:
            most = min(factory.limits.max_num_seqs, factory.limits.max_num_batched_tokens, _SEQS[-1])
            self._decode = [Shape(min(_SEQS[bisect.bisect_left(_SEQS, n)], most)) for n in range(most + 1)]
            self._tokens = _token_buckets(factory)
        # A product says by the feature that spare rows cost it little. Drafts bring only a few.
        self._takes_prefill = "linear" not in factory.without_mixed_graphs

    def shape_for(self, step: Step) -> Shape | None:
        """That of the graph that serves this step, or None to run it eagerly."""
        if len(step.seqs) >= len(self._decode):
            return None
        shape = self._decode[len(step.seqs)]
        if step.decode_only:
            return shape
        counts = step.counts.tolist()
        at, prefill = (
            bisect.bisect_left(self._tokens, max(sum(counts), shape.seqs)),
            max(counts) > self._queries,
        )
        if at == len(self._tokens) or (prefill and not self._takes_prefill):
            return None
        tokens = self._tokens[at]
        return Shape(shape.seqs, tokens, min(shape.seqs * self._queries, tokens, self._most_sampled), prefill)

    def replay(self, shape: Shape, compute: Callable[[bool], None]) -> None:
        """`compute(graphed)` makes a step's launches."""
        if (graph := self.captured.get(shape)) is None:
            graph = self.captured[shape] = self._device.capture(lambda: compute(True))
        graph.replay()


def _token_buckets(factory: OpFactory) -> list[int]:
    """The sizes to which a mixed step is padded, if all the variants that read its batch allow that."""
    if any(KINDS[kind].reads_batch for kind in factory.without_mixed_graphs) or any(
        pair.splits_steps or spec.block_scores for spec, pair in factory.attentions.items()
    ):
        return []
    short = [size for size in _TOKENS if size <= _SEQS[-1] or size * factory.layer_weights <= _SHORT_STEP]
    return sorted({min(size, factory.limits.max_num_batched_tokens) for size in short})
