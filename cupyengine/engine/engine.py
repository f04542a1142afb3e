"""The loop: schedule a step, launch it, and retire the one before it while the device works."""

import time
from collections.abc import Callable
from typing import Any

from cupyengine.cache.kv_usage import KvUsage
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.request import Request, Sequence
from cupyengine.engine.runner.model_runner import Launched, Runner
from cupyengine.engine.scheduler.scheduler import Scheduler
from cupyengine.engine.scheduler.step import Step
from cupyengine.engine.stats import EngineStats
from cupyengine.errors import InputError
from cupyengine.ops.small.sampler import NOT_FINITE

_NOT_FINITE = "the logits are not finite: a kernel is wrong, or the model overflows this dtype"


class Engine:
    """
    Owns the step in flight, and a request from `submit` until it ends. The scheduler decides what a step
    computes, and the runner computes it. Not thread-safe: one thread makes every call.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        runner: Runner,
        input_processor: InputProcessor,
        options: dict[str, Any],
        *,
        overlap: bool = True,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """`options` are the resolved ones, for the record. Without `overlap` a step retires at once."""
        self.scheduler, self.runner, self.input_processor = scheduler, runner, input_processor
        self.options = options
        self.stats.options = dict(options)
        self.clock = clock
        self._overlap = overlap
        self._in_flight: tuple[Step, Launched] | None = None
        self._ended: list[Request] = []
        self._last_tick = 0.0

    @property
    def busy(self) -> bool:
        return self.scheduler.busy

    def prepare(
        self, prompt: Any, params: SamplingParams, index: int | None = None, *, priority: int = 0
    ) -> Request:
        """Checks a request, raising InputError if it cannot be served. `index` seeds one that has no seed."""
        try:
            self.scheduler.waiting.check_priority(priority)
            request = self.input_processor.request(
                prompt, params, self.stats.requests if index is None else index
            )
            self._require_room(request)
        except InputError:
            self.reject()
            raise
        request.priority = priority
        self.stats.requests += 1
        return request

    def reject(self) -> None:
        """Counts a request that cannot be served."""
        self.stats.requests += 1
        self.stats.rejected += 1

    def submit(self, request: Request) -> None:
        request.arrived = self.clock()
        if not self.busy:
            self._last_tick = request.arrived
        first, *first.forks = request.sequences
        self.scheduler.add(first)

    def abort(self, request: Request) -> None:
        """Frees its blocks at once. `step` will not report it."""
        for seq in request.sequences:
            if seq.finish_reason is None:
                self._finish(seq, "abort")
        if request in self._ended:
            self._ended.remove(request)

    def step(self) -> list[Request]:
        """Returns the requests that have ended. Text in flight is in each sequence's `text.pieces`."""
        step = self.scheduler.schedule()
        retiring = (step, self._launch(step)) if step else None
        if self._overlap:
            retiring, self._in_flight = self._in_flight, retiring
        if retiring:
            self._retire(*retiring)
        now = self.clock()
        self.stats.elapsed_s += now - self._last_tick
        self._last_tick = now
        ended, self._ended = self._ended, []
        return ended

    @property
    def stats(self) -> EngineStats:
        """The figures so far. They go on changing until `take_stats`."""
        return self.scheduler.stats

    def take_stats(self) -> EngineStats:
        """An idle engine hands over its figures, and counts from zero."""
        stats = self.stats
        self.scheduler.stats = EngineStats(
            dict(self.options), KvUsage(self.scheduler.limits.block_size), stats.memory
        )
        return stats

    def _require_room(self, request: Request) -> None:
        if not self.scheduler.can_ever_fit(request.sequences[0]):
            limits = self.scheduler.limits
            raise InputError(
                f"{len(request.prompt):,} prompt tokens and up to {request.max_tokens:,} of output "
                f"can never fit in {limits.num_blocks:,} blocks of {limits.block_size} with the "
                f"{self.scheduler.allocator.name} allocator; raise num_blocks, or lower max_tokens or "
                "max_model_len"
            )

    def _launch(self, step: Step) -> Launched:
        for seq in step.seated:
            seq.request.scheduled_at = seq.request.scheduled_at or self.clock()
        launched, stats = self.runner.launch(step, self.scheduler.allocator), self.stats
        stats.sequence_steps += len(step.seqs)
        stats.launches += launched.launches
        stats.graph_replays += launched.replayed
        if step.decode_only:
            stats.decode_steps += 1
            stats.decode_launches += launched.launches
            stats.decode_tokens += len(step.seqs)
        else:
            stats.decode_tokens += int((step.counts == 1).sum())
            stats.prefill_tokens += int(step.counts[step.counts > 1].sum())
        return launched

    def _retire(self, step: Step, launched: Launched) -> None:
        tokens, scores = launched.tokens(), launched.scores() if launched.scores else None
        scheduler, block_size = self.scheduler, self.scheduler.limits.block_size
        computed_len = step.progress.computed_len
        columns = (step.seats, step.ends, step.ends % block_size < step.counts, step.samples, tokens)
        rows = zip(range(len(step.seqs)), step.seqs, *[column.tolist() for column in columns], strict=False)
        for row, seq, seat, end, filled_block, samples, token in rows:
            if seq.seat != seat:  # it has ended or been preempted since, so this result is dropped
                continue
            computed_len[seat] = end
            if token == NOT_FINITE:
                self._fail(seq.request, _NOT_FINITE)
                continue
            if filled_block:
                scheduler.commit(seq)
            if not samples:
                continue
            output = seq.output
            if not output and seq.request.first_token_at is None:
                seq.request.first_token_at = self.clock()
            output.append(token)
            if scores and seq.logprobs is not None:
                seq.logprobs.append(scores(row, token, seq.request.params.logprobs or 0))
            if token in seq.stop_ids or (seq.text and seq.text.push(token)):
                self._finish(seq, "stop")
            elif len(output) == seq.stops_at:
                if seq.stops_at == seq.max_tokens:
                    self._finish(seq, "length")
                else:
                    scheduler.pause(seq)

    def _fail(self, request: Request, why: str) -> None:
        request.error = why
        self.abort(request)
        self._ended.append(request)

    def _finish(self, seq: Sequence, reason: str) -> None:
        seq.finish_reason = reason
        if seq.text:
            seq.text.flush(seq.output[-1] if reason == "stop" and not seq.text.stopped_at else None)
        self.scheduler.finish(seq)
        seq.drop_tokens()
        request = seq.request
        request.unfinished -= 1
        if not request.unfinished:
            request.finished_at = self.clock()
            self.stats.record(request, request.finished_at)
            self._ended.append(request)
