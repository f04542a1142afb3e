"""The scheduling policy's contract: who is admitted next, and who is preempted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from cupyengine.cache.allocator import Seq
from cupyengine.variant import Limits, Variant


class Scheduling(Variant, ABC):
    """
    Owns the order of the waiting sequences. The scheduler keeps the rest: seats, blocks and the token
    budget. A sequence's `id` rises in the order of arrival.
    """

    kind = "scheduling"

    def __init__(self, limits: Limits, cached_tokens: Callable[[Seq], int]) -> None:
        self.limits = limits
        self.cached_tokens = cached_tokens
        """How many of a waiting sequence's tokens the prefix cache holds now."""

    @abstractmethod
    def add(self, seq: Seq, resumed: bool) -> None:
        """It starts to wait. A `resumed` one was preempted, or is a fork that found no room."""

    @abstractmethod
    def remove(self, seq: Seq) -> None:
        """It waits no more: it was admitted or aborted."""

    @abstractmethod
    def order(self) -> Iterable[Seq]:
        """
        The waiting sequences, the next to be admitted first. The scheduler reads until one does not fit,
        at any step with a free seat, so it should be lazy. Nothing is added or removed meanwhile.
        """

    def victim(self, running: Sequence[Seq]) -> Seq:
        """Who gives up its blocks when the pool runs out. There are two or more, in order of admission."""
        return running[-1]
