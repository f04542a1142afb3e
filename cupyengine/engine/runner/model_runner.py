"""Puts a step on the device, eagerly or as a graph, without waiting for it."""

import bisect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cupyengine.cache.allocator import Allocator, Copies
from cupyengine.device import Graph, HostArray, int32
from cupyengine.engine.runner.input_builder import InputBuilder
from cupyengine.engine.runner.scoring import Scorer, Scores
from cupyengine.engine.scheduler.scheduler import Step
from cupyengine.models.decoder import Decoder
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.small.sampler import Sampler, SamplerSpec
from cupyengine.ops.small.unpack import Unpack

_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 256)
_COPIES_AT_ONCE = 1024


@dataclass(slots=True)
class Launched:
    """A step in flight. Calling a field waits for it."""

    tokens: Callable[[], HostArray]
    scores: Callable[[], Scores] | None = None
    launches: int = 0
    replayed: bool = False


class Runner(Protocol):
    def launch(self, step: Step, allocator: Allocator) -> Launched: ...


class ModelRunner:
    def __init__(self, factory: OpFactory, model: Decoder) -> None:
        self.device, self.model, limits = factory.device, model, factory.limits
        self._inputs = InputBuilder(self.device, limits)
        self._unpack: Unpack = factory.operation("unpack", None)
        self._sampler: Sampler = factory.operation("sampler", SamplerSpec(factory.dtype, model.vocab_size))
        self._scorer = Scorer(factory, model)
        self._logits = self.device.empty((limits.max_num_seqs, model.vocab_size), factory.dtype)
        self.tokens = self.device.zeros(limits.max_num_seqs, int32)
        self._pairs = self.device.empty((_COPIES_AT_ONCE, 2), int32)
        self._scored_seats: set[int] = set()  # those whose last occupant wants log-probabilities

        self._splits_steps = any(pair.splits_steps for pair in factory.attentions.values())

        self.graphs: dict[int, Graph] = {}
        self.buckets: list[int] = []
        if factory.wants_graphs and factory.uncapturable:
            reasons = ", ".join(factory.uncapturable)
            logging.getLogger("cupyengine").warning(
                "Decode steps run eagerly: %s cannot be captured.", reasons
            )
        elif factory.wants_graphs:
            most = min(limits.max_num_seqs, limits.max_num_batched_tokens)
            self.buckets = sorted({min(size, most) for size in _BUCKETS})

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        device, inputs, count = self.device, self._inputs, len(step.seqs)
        for seq in step.seated:
            params = seq.request.params
            if params.logprobs is None and params.prompt_logprobs is None:
                self._scored_seats.discard(seq.seat)
            else:
                self._scored_seats.add(seq.seat)
        if self._splits_steps and not step.decode_only:
            step.move_single_queries_last()
        bucket = self._bucket(step)
        launches = device.launches
        with device.active():
            inputs.pack(step, allocator, bucket or count)
            self.model.plan(inputs.batch)
            inputs.batch.upload.send(inputs.tail_used)
            self._copy_blocks(step.copies)
            if bucket:
                if bucket not in self.graphs:
                    self.graphs[bucket] = device.capture(lambda: self.compute(graphed=True))
                self.graphs[bucket].replay()
            else:
                self.compute(graphed=False)

            launched = Launched(device.read(self.tokens), replayed=bool(bucket))
            if self._scored_seats:
                launched.scores = self._score(step)
        launched.launches = device.launches - launches
        return launched

    def _bucket(self, step: Step) -> int:
        """The size of the graph that serves this step, or 0 to run it eagerly."""
        at = bisect.bisect_left(self.buckets, len(step.seqs))
        return self.buckets[at] if at < len(self.buckets) and step.decode_only else 0

    def compute(self, graphed: bool) -> None:
        inputs, batch = self._inputs, self._inputs.batch
        self._unpack.run(batch, inputs.updates.device, inputs.store)
        hidden = self.model.forward(batch, graphed)
        if not batch.decode_only:
            hidden = self.model.select(hidden, inputs.last_rows.device[: batch.num_seqs])
        logits = self._logits[: batch.num_seqs]
        self.model.head.run(graphed, hidden, logits)
        self._sampler.run(logits, inputs.settings.device, batch.kv_lens, inputs.store.tokens, self.tokens)

    def _copy_blocks(self, copies: Copies) -> None:
        for start in range(0, len(copies), _COPIES_AT_ONCE):
            some = np.array(copies[start : start + _COPIES_AT_ONCE], int32)
            pairs = self._pairs[: len(some)]
            self.device.write(pairs, some)
            self.model.cache.copy_blocks(pairs)

    def _score(self, step: Step) -> Callable[[], Scores] | None:
        """The sampled tokens go first: scoring a prompt overwrites the logits."""
        params = [seq.request.params for seq in step.seqs]
        wanted = [each.logprobs for each in params if each.logprobs is not None]
        scores = self._scorer.score(self._logits[: len(params)], self.tokens, max(wanted)) if wanted else None
        starts = self._inputs.batch.host_query_starts
        for row in (row for row, each in enumerate(params) if each.prompt_logprobs is not None):
            hidden = self.model.hidden(int(starts[row + 1]))[int(starts[row]) :]
            position = int(step.ends[row] - step.counts[row])
            self._scorer.score_prompt(step.seqs[row], hidden, position, self._logits)
        return scores
