"""What a simulation keeps of its steps for the report. Neither record grows with a long run."""

from itertools import pairwise
from typing import Any, NamedTuple

from cupyengine.engine.request import Sequence
from cupyengine.engine.scheduler.scheduler import Scheduler
from cupyengine.engine.scheduler.step import Step

Points = list[tuple[float, float]]


class _Totals(NamedTuple):
    seconds: float
    steps: int
    sequences: int
    prompt_tokens: int
    cached_tokens: int


class Timeline:
    """Running totals at evenly spaced steps. The spacing doubles whenever there are too many."""

    _MOST_SAMPLES = 256

    def __init__(self) -> None:
        self.steps = self._sequences = self._prompt_tokens = self._cached_tokens = 0
        self._samples = [_Totals(0.0, 0, 0, 0, 0)]
        self._spacing = 1
        self._counted: set[int] = set()

    def record(self, now: float, step: Step) -> None:
        self.steps += 1
        self._sequences += len(step.seqs)
        for seq in step.seated:
            if seq.request.index not in self._counted:
                self._counted.add(seq.request.index)
                self._prompt_tokens += seq.prompt_len
                self._cached_tokens += seq.request.num_cached_tokens or 0
        if self.steps % self._spacing == 0:
            self.close(now)
            if len(self._samples) > self._MOST_SAMPLES:
                self._samples, self._spacing = self._samples[::2], self._spacing * 2

    def close(self, now: float) -> None:
        if self.steps > self._samples[-1].steps:
            totals = (self.steps, self._sequences, self._prompt_tokens, self._cached_tokens)
            self._samples.append(_Totals(now, *totals))

    def batch_sizes(self) -> Points:
        """The mean since the point before."""
        return [
            (now.seconds, (now.sequences - before.sequences) / (now.steps - before.steps))
            for before, now in pairwise(self._samples)
        ]

    def hit_rates(self) -> Points:
        """The cached share of all prompt tokens admitted so far."""
        return [(now.seconds, now.cached_tokens / now.prompt_tokens) for now in self._samples[1:]]


class BlockMap:
    """Every block table at each of the first steps, in the form that block_map.js reads."""

    MOST_BLOCKS = 256
    _MOST_FRAMES = 500
    _MOST_ENTRIES = 200_000

    def __init__(self, scheduler: Scheduler) -> None:
        self.frames: list[dict[str, Any]] = []
        self._scheduler = scheduler
        self._entries = 0
        self._running: list[Sequence] = []

    def record(self, step: Step) -> None:
        if len(self.frames) >= self._MOST_FRAMES or self._entries >= self._MOST_ENTRIES:
            return
        scheduler, allocator = self._scheduler, self._scheduler.allocator
        ends = dict(zip(step.seqs, step.ends.tolist(), strict=True))
        seqs: list[dict[str, Any]] = [
            {
                "name": _name(seq),
                "request": seq.request.index,
                "table": [int(block) for block in allocator.blocks(seq)],
                "start": int(seq.num_computed),
                "end": int(ends.get(seq, seq.num_computed)),
            }
            for seq in scheduler.running
        ]
        held = {block for seq in seqs for block in seq["table"]}
        kept = [block for block, count in enumerate(allocator.pool.references) if count and block not in held]
        usage = allocator.usage()
        status = f"{usage.used} blocks used, {usage.evictable} evictable, {usage.free} free"
        if usage.rounding:
            status += f"; {usage.rounding} of the used ones are lost to rounding, and are in no table"
        status += f". {len(seqs)} running, {len(scheduler.waiting)} waiting."
        self.frames.append({"seqs": seqs, "kept": kept, "status": status, "events": self._events(step)})
        self._entries += sum(len(seq["table"]) for seq in seqs) + len(kept)
        self._running = scheduler.running.copy()

    def _events(self, step: Step) -> list[str]:
        running, events = self._scheduler.running, []
        for seq in (seq for seq in self._running if seq not in running):
            events.append(f"{_name(seq)} {'finished' if seq.finish_reason else 'was preempted'}.")
        for seq in (seq for seq in running if seq not in self._running):
            if seq.sample and not seq.output and seq.num_computed == seq.prompt_len - 1:
                events.append(f"{_name(seq)} was forked.")
            else:
                how = "came back" if seq.output else "was admitted"
                events.append(
                    f"{_name(seq)} {how} with {len(seq)} tokens, {seq.num_computed} of them cached."
                )
        return events + [
            f"Block {source} was copied to {destination}." for source, destination in step.copies
        ]


def _name(seq: Sequence) -> str:
    return f"R{seq.request.index}" + (f".{seq.sample}" if seq.request.params.n > 1 else "")
