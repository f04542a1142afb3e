"""The sequences that wait for a seat."""

from collections.abc import Iterator

from cupyengine.cache.scheduling import Scheduling
from cupyengine.engine.request import Sequence
from cupyengine.errors import InputError, shorten


class WaitingQueue:
    """Owns who is waiting. Their order is the policy's, which is held to its contract here."""

    def __init__(self, policy: Scheduling) -> None:
        self.policy = policy
        self._seqs: set[Sequence] = set()

    def __len__(self) -> int:
        return len(self._seqs)

    def __iter__(self) -> Iterator[Sequence]:
        seen: set[Sequence] = set()
        for seq in self.policy.order():
            if not isinstance(seq, Sequence) or seq not in self._seqs or seq in seen:
                raise self.fault("order() gave a sequence that is not waiting, or gave one twice")
            seen.add(seq)
            yield seq

    def add(self, seq: Sequence, *, resumed: bool = False) -> None:
        self._seqs.add(seq)
        self.policy.add(seq, resumed)

    def discard(self, seq: Sequence) -> None:
        if seq in self._seqs:
            self._seqs.remove(seq)
            self.policy.remove(seq)

    def check_priority(self, priority: object) -> None:
        if type(priority) is not int:
            raise InputError(f"priority must be an integer, not {shorten(priority)}")
        if priority and "priority" not in self.policy.features:
            raise InputError(
                f"priority is {priority}, but scheduling {self.policy.name!r} takes no account of it; "
                "use `scheduling: priority`"
            )

    def victim(self, running: list[Sequence]) -> Sequence:
        seq = self.policy.victim(running.copy())
        if not isinstance(seq, Sequence) or seq not in running:
            raise self.fault("victim() must return one of the running sequences")
        return seq

    def fault(self, problem: str) -> InputError:
        return InputError(f"scheduling variant {self.policy.name!r}: {problem}")
