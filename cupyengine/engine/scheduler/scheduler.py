"""Continuous batching with chunked prefill: each step spends a token budget on the tokens not yet computed.

There is no prefill phase and no decode phase. Running sequences are served first, oldest first, and what is
left of the budget admits waiting ones. `engine/progress.py` has the states, the lengths and their invariants.
"""

import numpy as np

from cupyengine.cache.allocator import Allocator, Copies
from cupyengine.cache.kv_usage import KvUsage
from cupyengine.cache.scheduling import Scheduling
from cupyengine.device import HostArray
from cupyengine.engine.progress import Progress, State
from cupyengine.engine.request import NO_SEAT, Sequence
from cupyengine.engine.scheduler.retention import BlockDropper
from cupyengine.engine.scheduler.sharing import Head, PendingPrefixes
from cupyengine.engine.scheduler.step import Step
from cupyengine.engine.scheduler.waiting import WaitingQueue
from cupyengine.engine.stats import EngineStats
from cupyengine.errors import InputError
from cupyengine.variant import Limits


class Scheduler:
    """Owns the seats, the queue and each sequence's progress, and makes every call to the allocator."""

    def __init__(
        self,
        limits: Limits,
        allocator: Allocator,
        policy: Scheduling,
        dropper: BlockDropper | None = None,
        watermark: float = 0.0,
    ) -> None:
        """`watermark` is the share of the pool that admission leaves for running sequences to grow into."""
        self.limits, self.allocator = limits, allocator
        self.waiting = WaitingQueue(policy)
        self.running: list[Sequence] = []
        """All that have a seat, paused ones included, in the order of admission."""
        self.progress = Progress(limits.max_num_seqs)
        self.stats = EngineStats({}, KvUsage(limits.block_size))

        self.dropper, self._spare_blocks = dropper, watermark * limits.num_blocks
        self._free_seats = list(range(limits.max_num_seqs - 1, -1, -1))
        self._seats = np.zeros(0, np.intp)  # of `running`, in order; steps share it, so it is never edited
        self._forking: list[Sequence] = []  # those whose request has further samples to start
        self._pool_full = False  # the allocator has refused somebody, and no block has come back since
        self._retried: tuple[int, int] | None = None  # the id and length of the last one preempted alone
        self._copies: Copies = []  # these two are for the next step
        self._seated: list[Sequence] = []

    @property
    def busy(self) -> bool:
        return bool(self.running or self.waiting)

    def can_ever_fit(self, seq: Sequence) -> bool:
        """Whether it could run to its end alone."""
        return self.allocator.can_ever_fit(self.dropper.at_its_peak(seq) if self.dropper else seq)

    def add(self, seq: Sequence, *, resumed: bool = False) -> None:
        seq.state = State.WAITING
        self.waiting.add(seq, resumed=resumed)

    def finish(self, seq: Sequence) -> None:
        """Ends a sequence, in whatever state."""
        if seq.seat != NO_SEAT:  # one that an allocator has raised on is seated and not yet running
            (self._unseat if seq.state in (State.RUNNING, State.PAUSED) else self._give_seat_back)(seq)
        self.waiting.discard(seq)
        if self.dropper:
            self.dropper.forget(seq)
        seq.state, self._pool_full = State.FINISHED, False

    def schedule(self) -> Step | None:
        """The next step, or None if nothing can be done until the last one has retired."""
        for parent in [seq for seq in self._forking if seq.num_computed == seq.prompt_len - 1]:
            self._fork_samples(parent)

        counts = self._continue_running()
        tokens = _total(counts)
        if self.waiting and self._free_seats and not self._pool_full:
            admitted = self._admit(self.limits.max_num_batched_tokens - tokens)
            if admitted:
                counts, tokens = np.append(counts, admitted), tokens + sum(admitted)
        if tokens:
            return self._make_step(counts, tokens)
        if self.waiting and all(seq.state is State.PAUSED for seq in self.running):
            self._break_stall()
        return None

    def commit(self, seq: Sequence) -> None:
        """A retired step has filled a block of this sequence."""
        if not self.dropper or self.dropper.can_share(seq):
            self.allocator.commit(seq)
        if self.dropper:
            self._trim(seq, self.dropper)

    def extend(self, step: Step, row: int, drafts: int) -> int:
        """Makes room for drafts after a row of the step, and returns for how many. It preempts nobody."""
        seq, end, reserved_len = step.seqs[row], int(step.ends[row]), self.progress.reserved_len
        if end + drafts > reserved_len[seq.seat] and not self._reserve(seq, end + drafts):
            drafts = int(reserved_len[seq.seat]) - end
        if drafts:
            self.progress.given_len[seq.seat] = end + drafts
            self.stats.kv_usage.note_peak(self.allocator.usage())
        step.copies, self._copies = step.copies + self._copies, []
        return drafts

    def fork(self, parent: Sequence, child: Sequence) -> None:
        """
        Starts `child` from the tokens computed for `parent`, which has no step in flight.
        With no room for that, or if the parent was preempted, the child is next to be admitted.
        """
        if self.dropper:
            self.dropper.fork(parent, child)
        if self._free_seats and parent.seat != NO_SEAT:
            self._seat(child, parent.num_computed)
            if (copies := self.allocator.fork(parent, child)) is not None:
                self._run(child)
                if copies:
                    self._copy(child, copies)
                self.progress.reserved_len[parent.seat] = 0  # its last block may be shared now
                return
            self._give_seat_back(child)
        self.add(child, resumed=True)

    def pause(self, seq: Sequence) -> None:
        """A stepwise sequence has sampled its token. It keeps its seat unless it is preempted."""
        seq.state = State.PAUSED

    def resume(self, seq: Sequence) -> None:
        """Lets a paused sequence compute its last token, which may not be the one that was sampled."""
        if seq.seat == NO_SEAT:
            self.add(seq, resumed=True)
        else:
            seq.state = State.RUNNING
            self.progress.given_len[seq.seat] = len(seq)
            self._set_limit(seq)

    def _continue_running(self) -> HostArray:
        """Each running sequence's tokens in this step. Preempts where blocks run out."""
        progress, seats = self.progress, self._seats
        scheduled = progress.scheduled_len[seats]
        counts: HostArray = np.minimum(progress.known_len[seats], progress.limit_len[seats]) - scheduled
        budget = self.limits.max_num_batched_tokens
        if _total(counts) > budget:
            counts = np.diff(np.minimum(counts.cumsum(), budget), prepend=0)
        ends = scheduled + counts
        rows = (ends > progress.reserved_len[seats]).nonzero()[0].tolist()
        if not rows:
            return counts
        before = self.running.copy()
        for row in rows:
            if counts.item(row) and not self._grow(before[row], ends.item(row)):
                counts[row] = 0
        return counts if len(self.running) == len(before) else counts[[seq.seat != NO_SEAT for seq in before]]

    def _grow(self, seq: Sequence, upto: int) -> bool:
        """Finds blocks for `seq`, by preemption if need be. Returns whether it can run in this step."""
        while seq.seat != NO_SEAT:
            if self._reserve(seq, upto):
                return True
            if len(self.running) > 1:
                self._preempt(self.waiting.victim(self.running))
            elif seq.num_computed < self.progress.scheduled_len[seq.seat]:
                break  # it is alone, and waits for its step in flight
            elif self._retried != (seq.id, len(seq)):
                self._retried = seq.id, len(seq)
                self._preempt(seq)  # an allocator that moves blocks may have room once the old ones are free
            else:
                raise self._stuck()
        return False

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
            end = min(len(seq), self.progress.limit_len[seq.seat], self.progress.reserved_len[seq.seat])
            counts.append(min(int(end) - seq.num_computed, budget))
            budget -= counts[-1]
        for seq in self.running[len(self.running) - len(counts) :]:
            self.waiting.discard(seq)
        if not self.running:
            raise self.waiting.fault(f"order() gives nothing, though {len(self.waiting):,} still wait")
        return counts

    def _start(self, seq: Sequence) -> bool:
        """Takes blocks for all of the known tokens at once, so that a prompt is never begun in vain."""
        request, hit_len, upto = seq.request, len(seq), len(seq)
        if self.dropper:
            hit_len, upto = self.dropper.start(seq)
        if request.prompt_logprobs is not None and len(request.prompt_logprobs) < seq.prompt_len:
            hit_len = 0  # scoring a prompt needs every position
        if self._spare_blocks and self.running and self._blocks_left_by(seq, upto) < self._spare_blocks:
            self._pool_full = True
            return False
        self._seat(seq, self.allocator.admit(seq if hit_len >= len(seq) else Head(seq, hit_len)))
        if not self._reserve(seq, max(upto, seq.num_computed + 1)):
            self.allocator.release(seq)
            self._give_seat_back(seq)
            self._pool_full = True
            if not self.running:
                raise self._stuck()
            return False
        self._run(seq)
        if self.dropper:
            self._trim(seq, self.dropper)
        if request.num_cached_tokens is None:
            request.num_cached_tokens = seq.num_computed
        return True

    def _blocks_left_by(self, seq: Sequence, upto: int) -> int:
        usage = self.allocator.usage()
        return usage.free + usage.evictable - self.limits.blocks_for(max(upto - self.allocator.match(seq), 1))

    def _make_step(self, counts: HostArray, tokens: int) -> Step:
        progress, seqs, seats = self.progress, self.running.copy(), self._seats
        ends = progress.scheduled_len[seats] + counts
        progress.scheduled_len[seats] = ends
        unfilled = _total(progress.table_len[seats] - ends)
        self.stats.kv_usage.record(self.allocator.usage(), unfilled, self._pool_full)
        if np.count_nonzero(counts) < len(seqs):
            rows = counts.nonzero()[0]
            seqs = [seqs[row] for row in rows.tolist()]
            seats, counts, ends = seats[rows], counts[rows], ends[rows]
        known = progress.known_len[seats]
        samples = ends == known
        progress.known_len[seats] = known + samples
        copies, seated, self._copies, self._seated = self._copies, self._seated, [], []
        return Step(seqs, seats, counts, ends, samples, tokens == len(seqs), copies, seated, progress)

    def _fork_samples(self, parent: Sequence) -> None:
        """The parent stopped one token short of its prompt. Each sample computes that token for itself."""
        self._forking.remove(parent)
        children, parent.forks = parent.forks, []
        self._set_limit(parent)
        for child in children:
            self.fork(parent, child)

    def _preempt(self, seq: Sequence) -> None:
        """Its blocks go back, and it is recomputed from its tokens when its turn comes again."""
        self._unseat(seq)
        if seq.state is not State.PAUSED:
            self.add(seq, resumed=True)
        self.stats.preemptions += 1
        # It must not come back while a step of its own is in flight, nor just to be preempted again.
        self._pool_full = True

    def _break_stall(self) -> None:
        """Whoever has a seat is paused, and may be waiting for one that has none."""
        if self.running:
            self._preempt(self.running[-1])
        self._pool_full = False

    def _seat(self, seq: Sequence, computed: int) -> None:
        """The allocator may yet refuse it. Then `_give_seat_back` follows, and otherwise `_run`."""
        seq.seat, seq.progress = self._free_seats.pop(), self.progress
        self.progress.start(seq.seat, len(seq), computed)

    def _give_seat_back(self, seq: Sequence) -> None:
        self._free_seats.append(seq.seat)
        seq.seat, seq.progress = NO_SEAT, None

    def _run(self, seq: Sequence) -> None:
        seq.state = State.RUNNING
        self._seats = np.concatenate((self._seats, [seq.seat]))
        self.running.append(seq)
        self._seated.append(seq)
        self.progress.table_len[seq.seat] = len(self.allocator.blocks(seq)) * self.limits.block_size
        self._set_limit(seq)
        if seq.forks:
            self._forking.append(seq)

    def _unseat(self, seq: Sequence) -> None:
        self.running.remove(seq)
        self._seats = self._seats[self._seats != seq.seat]
        if seq in self._forking:
            self._forking.remove(seq)
        self.stats.kv_usage.close(seq.id, int(self.progress.scheduled_len[seq.seat]))
        self.allocator.release(seq)
        self._give_seat_back(seq)

    def _set_limit(self, seq: Sequence) -> None:
        """The token that it stops with is sampled, and not computed."""
        seq.stops_at = 0 if seq.forks else len(seq.output) + 1 if seq.stepwise else seq.max_tokens
        limit = seq.prompt_len + seq.stops_at - 1
        self.progress.limit_len[seq.seat] = min(limit, self.dropper.limit_len(seq)) if self.dropper else limit

    def _trim(self, seq: Sequence, dropper: BlockDropper) -> None:
        if indexes := dropper.trim(seq):
            self.allocator.drop(seq, indexes)
            self.stats.dropped_blocks += len(indexes)
            mapped_len = self.progress.mapped_len
            mapped_len[seq.seat] = min(mapped_len[seq.seat], min(indexes) * self.limits.block_size)
            self._set_limit(seq)
            self._pool_full = False

    def _reserve(self, seq: Sequence, upto: int) -> bool:
        if (copies := self.allocator.reserve(seq, upto)) is None:
            return False
        progress, size = self.progress, self.limits.block_size
        progress.reserved_len[seq.seat] = upto + -upto % size
        slots = progress.table_len[seq.seat] = len(self.allocator.blocks(seq)) * size
        self.stats.kv_usage.hold(seq.id, slots)
        if copies:
            self._copy(seq, copies)
        return True

    def _copy(self, seq: Sequence, copies: Copies) -> None:
        """A copy's destination may replace any entry of a table, which the device must then get anew."""
        self._copies += copies
        if {destination for _, destination in copies}.issubset(self.allocator.blocks(seq)):
            self.progress.mapped_len[seq.seat] = 0
        else:  # it has moved other sequences' blocks
            self.progress.mapped_len.fill(0)

    def _stuck(self) -> InputError:
        name = self.allocator.name
        return InputError(
            f"allocator {name!r} refuses a sequence that runs alone, though its can_ever_fit took it"
        )


def _total(counts: HostArray) -> int:
    """At the sizes of a batch, this is quicker than NumPy's reduction."""
    return sum(counts.tolist())
