"""The retention policy's contract: which blocks a live sequence keeps."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from cupyengine.device.dtypes import HostArray
from cupyengine.variant import Limits, Variant


class Retention(Variant):
    """
    A dropped block goes back to the pool while its sequence runs, and attention skips it. The other tokens
    keep their positions. A policy sets a mask, a budget or both in `__init__`; with neither, all is kept.
    """

    kind = "retention"
    by_score: ClassVar[bool] = False
    """Whether `drop` needs scores. Only decoding gives them, so a prompt is then computed whole."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.window = 0
        """The mask, in tokens: a query sees its last `window` keys, its own included, or all if this is 0."""
        self.sinks = 0
        """It also sees this many of the first keys. A block that the mask hides is dropped unasked."""
        self.budget = 0
        """The most full blocks that a sequence keeps, or 0 for no limit. `drop` chooses which."""

    def drop(self, held: Sequence[int], scores: HostArray | None) -> Iterable[int]:
        """
        A sequence has filled a block, and is over its budget. `held` has the indexes of its full blocks, in
        order; index `i` starts at position `i * block_size`. Returns enough of them to meet the budget, but
        never the last. With `by_score`, `scores[i]` is the attention that block `i` has had from decoded
        tokens, summed over those and the layers and averaged over heads.

        Without `by_score` the result must depend on `held` alone: sequences share cached blocks, and a
        preempted one is recomputed.
        """
        raise NotImplementedError("a policy with a budget must define drop()")
