"""Decides what each step computes.

There is no prefill phase and no decode phase. Each sequence has a gap between the tokens that are known
and those that are scheduled, and a step's token budget closes the gaps, oldest sequence first.
"""

from dataclasses import dataclass

import numpy as np

from cupyengine.cache.allocator import Allocator, Copies
from cupyengine.cache.kv_usage import KvUsage
from cupyengine.device import HostArray
from cupyengine.engine.request import NO_SEAT, Sequence
from cupyengine.engine.scheduler.sharing import PendingPrefixes, Uncached
from cupyengine.engine.scheduler.waiting import FirstComeFirstServed
from cupyengine.engine.stats import EngineStats
from cupyengine.errors import InputError
from cupyengine.variant import Limits


@dataclass(slots=True)
class Step:
    """Sequence `i` computes the `counts[i]` tokens before position `ends[i]`."""

    seqs: list[Sequence]
    seats: HostArray
    counts: HostArray
    ends: HostArray
    samples: HostArray
    """Whether those are its last known tokens, so that the next is sampled."""
    decode_only: bool
    """Whether every count is 1."""
    copies: Copies
    seated: list[Sequence]
    """Those whose seat or table is new since the last step."""

    def move_single_queries_last(self) -> None:
        rows = np.argsort(self.counts == 1, kind="stable")
        self.seqs = [self.seqs[row] for row in rows.tolist()]
        self.seats, self.counts = self.seats[rows], self.counts[rows]
        self.ends, self.samples = self.ends[rows], self.samples[rows]


class Scheduler:
    def __init__(
        self, limits: Limits, allocator: Allocator, waiting: FirstComeFirstServed | None = None
    ) -> None:
        self.limits = limits
        self.allocator = allocator
        self.waiting = FirstComeFirstServed() if waiting is None else waiting
        self.running: list[Sequence] = []
        """Oldest first."""
        self.stats = EngineStats({}, KvUsage(limits.block_size))

        self._free_seats = list(range(limits.max_num_seqs - 1, -1, -1))
        self._seats = np.zeros(limits.max_num_seqs, np.intp)  # of `running`, in its order
        # Counts of tokens, by seat. `known` includes a token that is still being sampled, `limit` is how
        # far the sequence may be scheduled, `writable` is what `reserve` granted, and `held` its table.
        self._known, self._scheduled, self._limit, self._writable, self._held = np.zeros(
            (5, limits.max_num_seqs), np.int64
        )
        self._forking: list[Sequence] = []
        self._refused = False  # the allocator had no room for a request, and nothing has been released since
        self._copies: Copies = []
        self._seated: list[Sequence] = []

    @property
    def busy(self) -> bool:
        return bool(self.running or self.waiting)

    def add(self, seq: Sequence) -> None:
        self.waiting.add(seq)

    def remove(self, seq: Sequence) -> None:
        """Ends a sequence, wherever it is."""
        if seq.seat != NO_SEAT:
            self._unseat(seq)
        else:
            self.waiting.discard(seq)
            self._refused = False

    def schedule(self) -> Step | None:
        """The next step, or None if nothing can be done until the last one has retired."""
        for parent in [seq for seq in self._forking if seq.num_computed == seq.prompt_len - 1]:
            self._fork_samples(parent)

        counts = self._continue_running()
        tokens = _total(counts)
        if self.waiting and self._free_seats and not self._refused:
            admitted = self._admit(self.limits.max_num_batched_tokens - tokens)
            if admitted:
                counts, tokens = np.append(counts, admitted), tokens + sum(admitted)

        seqs, seats = self.running.copy(), self._seats[: len(counts)].copy()
        ends = self._scheduled[seats] + counts
        self._scheduled[seats] = ends
        unfilled = _total(self._held[seats] - ends)
        if np.count_nonzero(counts) < len(seqs):
            rows = counts.nonzero()[0]
            seqs, seats, counts, ends = (
                [seqs[row] for row in rows.tolist()],
                seats[rows],
                counts[rows],
                ends[rows],
            )
        if not seqs:
            return None
        known = self._known[seats]
        samples = ends == known
        self._known[seats] = known + samples
        self.stats.kv_usage.record(self.allocator.usage(), unfilled, self._refused)
        step = Step(seqs, seats, counts, ends, samples, tokens == len(seqs), self._copies, self._seated)
        self._copies, self._seated = [], []
        return step

    def fork(self, parent: Sequence, child: Sequence) -> None:
        """
        Starts `child` from the tokens computed for `parent`, which has no step in flight.
        With no room for that, or if the parent was preempted, the child is next to be admitted.
        """
        child.num_computed = parent.num_computed
        copies = self.allocator.fork(parent, child) if self._free_seats and parent.seat != NO_SEAT else None
        if copies is None:
            child.num_computed = 0
            self.waiting.add(child, first=True)
            return
        self._copies += copies
        self._seat(child)
        self._writable[parent.seat] = 0  # its last block may be shared now
        self._seated.append(parent)

    def resume(self, seq: Sequence) -> None:
        """Lets a paused sequence compute its last token, which may not be the one that was sampled."""
        if seq.seat == NO_SEAT:
            self.waiting.add(seq, first=True)
        else:
            self._limit[seq.seat] = len(seq)
            self._seated.append(seq)

    def _fork_samples(self, parent: Sequence) -> None:
        """The parent stopped one token short of its prompt. Each sample computes that token for itself."""
        self._forking.remove(parent)
        self._limit[parent.seat] = parent.prompt_len + parent.max_tokens - 1
        children, parent.forks = parent.forks, []
        for child in children:
            self.fork(parent, child)

    def _continue_running(self) -> HostArray:
        """Each running sequence's tokens in this step. Preempts the newest where blocks run out."""
        seats = self._seats[: len(self.running)]
        scheduled = self._scheduled[seats]
        counts: HostArray = np.minimum(self._known[seats], self._limit[seats]) - scheduled
        budget = self.limits.max_num_batched_tokens
        if _total(counts) > budget:
            counts = np.diff(np.minimum(counts.cumsum(), budget), prepend=0)
        ends = scheduled + counts
        for row in (ends > self._writable[seats]).nonzero()[0].tolist():
            while (
                row < len(self.running)
                and counts[row]
                and not self._reserve(self.running[row], int(ends[row]))
            ):
                self._preempt_newest()
        return counts[: len(self.running)]

    def _admit(self, budget: int) -> list[int]:
        """Seats waiting sequences while there is room, and returns each one's tokens in this step."""
        counts: list[int] = []
        if not budget:
            return counts
        pending = PendingPrefixes(self.allocator, self.running)
        for passed, seq in enumerate(self.waiting):
            promised = sum(len(parent.forks) for parent in self._forking)
            seats = min(1 + len(seq.forks), self.limits.max_num_seqs)
            if (
                not budget
                or promised + seats > len(self._free_seats)
                or passed > 2 * self.limits.max_num_seqs
            ):
                break
            if pending.cover(seq):
                continue
            if not self._start(seq):
                break
            pending.add(seq)
            counts.append(min(min(len(seq), int(self._limit[seq.seat])) - seq.num_computed, budget))
            budget -= counts[-1]
        for seq in self.running[len(self.running) - len(counts) :]:
            self.waiting.discard(seq)
        return counts

    def _start(self, seq: Sequence) -> bool:
        """Takes blocks for all of the known tokens at once, so that a prompt is never begun in vain."""
        request = seq.request
        scores_prompt = request.prompt_logprobs is not None and len(request.prompt_logprobs) < seq.prompt_len
        seq.num_computed = self.allocator.admit(Uncached(seq) if scores_prompt else seq)
        copies = self.allocator.reserve(seq, len(seq))
        if copies is None:
            self.allocator.release(seq)
            seq.num_computed = 0
            self._refused = True
            if not self.running:
                raise self._stuck()
            return False
        self._copies += copies
        self._seat(seq)
        self._granted(seq, len(seq))
        if request.num_cached_tokens is None:
            request.num_cached_tokens = seq.num_computed
        return True

    def _seat(self, seq: Sequence) -> None:
        seat = seq.seat = self._seats[len(self.running)] = self._free_seats.pop()
        self.running.append(seq)
        self._seated.append(seq)
        self._known[seat], self._scheduled[seat], self._writable[seat] = len(seq), seq.num_computed, 0
        self._held[seat] = len(self.allocator.blocks(seq)) * self.limits.block_size
        self._limit[seat] = seq.prompt_len - 1 + (0 if seq.forks else seq.max_tokens)
        if seq.forks:
            self._forking.append(seq)
        elif seq.stepwise:
            self._limit[seat] = len(seq)

    def _unseat(self, seq: Sequence) -> None:
        row, count = self.running.index(seq), len(self.running)
        self._seats[row : count - 1] = self._seats[row + 1 : count]
        del self.running[row]
        if seq in self._forking:
            self._forking.remove(seq)
        self.stats.kv_usage.close(seq.id, int(self._scheduled[seq.seat]))
        self.allocator.release(seq)
        self._free_seats.append(seq.seat)
        seq.seat, seq.num_computed = NO_SEAT, 0
        self._refused = False

    def _reserve(self, seq: Sequence, upto: int) -> bool:
        copies = self.allocator.reserve(seq, upto)
        if copies is None:
            return False
        self._copies += copies
        self._granted(seq, upto)
        return True

    def _granted(self, seq: Sequence, upto: int) -> None:
        self._writable[seq.seat] = self.limits.blocks_for(upto) * self.limits.block_size
        held = self._held[seq.seat] = len(self.allocator.blocks(seq)) * self.limits.block_size
        self.stats.kv_usage.hold(seq.id, held)

    def _preempt_newest(self) -> None:
        """Its blocks go back, and it is recomputed from its tokens when its turn comes again."""
        if len(self.running) == 1:
            raise self._stuck()
        seq = self.running[-1]
        self._unseat(seq)
        self.waiting.add(seq, first=True)
        self.stats.preemptions += 1
        # It must not come back while a step of its own is in flight, nor just to be preempted again.
        self._refused = True

    def _stuck(self) -> InputError:
        name = self.allocator.name
        return InputError(
            f"allocator {name!r} refuses a sequence that runs alone, though its can_ever_fit took it"
        )


def _total(counts: HostArray) -> int:
    """At the sizes of a batch, this is quicker than NumPy's reduction."""
    return sum(counts.tolist())
