"""The drafter's contract, for speculative decoding. Like an allocator, a drafter sees only integers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from cupyengine.cache.allocator import Seq
from cupyengine.variant import Limits, Variant


class Drafter(Variant, ABC):
    """
    Guesses a sequence's next tokens. The engine verifies them in one step, and keeps those that the model
    would have chosen anyway. A wrong guess costs time, and never changes the output.
    """

    kind = "drafter"

    def __init__(self, limits: Limits, vocab_size: int) -> None:
        self.limits = limits
        self.vocab_size = vocab_size

    @abstractmethod
    def propose(self, seq: Seq, most: int) -> Iterable[int]:
        """
        Up to `most` token ids that may follow `seq.tokens`, or an empty list. Those tokens are read-only,
        and from call to call they only grow.
        """

    def forget(self, seq: Seq) -> None:
        """The sequence has ended, perhaps with no call of `propose`. An abort is told after the next step."""
