"""Puts a step on the device, eagerly or as a graph, without waiting for it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cupyengine.cache.allocator import Allocator, Copies
from cupyengine.device import HostArray, int32
from cupyengine.engine.runner.block_scores import BlockScores
from cupyengine.engine.runner.graphs import StepGraphs
from cupyengine.engine.runner.input_builder import InputBuilder
from cupyengine.engine.runner.scoring import Scorer, Scores
from cupyengine.engine.scheduler.step import Step
from cupyengine.models.decoder import Decoder
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.small.sampler import Sampler, SamplerSpec
from cupyengine.ops.small.unpack import Unpack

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
    """Owns a step's buffers on the device, and launches the model and the sampler over them."""

    def __init__(self, factory: OpFactory, model: Decoder) -> None:
        self.device, self.model, limits = factory.device, model, factory.limits
        self._unpack: Unpack = factory.operation("unpack", None)
        spec = SamplerSpec(factory.dtype, model.vocab_size, multi_query=factory.decode_queries > 1)
        self.sampler: Sampler = factory.operation("sampler", spec, rows=factory.max_sampled_rows)
        self._inputs = InputBuilder(self.device, limits, self.sampler)
        self.batch = self._inputs.batch
        self._scorer = Scorer(factory, model)
        self.logits = self.device.empty((factory.max_sampled_rows, model.vocab_size), factory.dtype)
        self.tokens = self.device.zeros(factory.max_sampled_rows, int32)
        self._pairs = self.device.empty((_COPIES_AT_ONCE, 2), int32)
        self._scored_seats: set[int] = set()  # those whose last occupant wants log-probabilities

        self._splits_steps = any(pair.splits_steps for pair in factory.attentions.values())
        scored = any(spec.block_scores for spec in factory.attentions)
        self.block_scores = BlockScores(self.device, self.batch) if scored else None
        self.graphs = StepGraphs(factory)

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        device, inputs = self.device, self._inputs
        for seq in step.seated:
            params = seq.request.params
            if params.logprobs is None and params.prompt_logprobs is None:
                self._scored_seats.discard(seq.seat)
            else:
                self._scored_seats.add(seq.seat)
        if self._splits_steps and not step.decode_only:
            step.move_single_queries_last()
        shape = self.graphs.shape_for(step)
        launches = device.launches
        with device.active():
            inputs.pack(step, allocator, shape)
            if self.block_scores:
                self.block_scores.prepare(step)
            self.model.plan(self.batch)
            self.batch.upload.send(inputs.tail_used)
            self._copy_blocks(step.copies)
            if shape:
                self.graphs.replay(shape, self.compute)
            else:
                self.compute(graphed=False)

            launched = Launched(device.read(self.tokens), replayed=bool(shape))
            if self._scored_seats:
                launched.scores = self._score(step)
        launched.launches = device.launches - launches
        return launched

    def compute(self, graphed: bool) -> None:
        inputs, batch = self._inputs, self.batch
        self._unpack.run(batch, inputs.updates.device, inputs.store)
        hidden, lengths = self.model.forward(batch, graphed), batch.kv_lens
        if not batch.decode_only:
            hidden = self.model.select(hidden, inputs.sampled_rows.device[: inputs.num_sampled])
            lengths = inputs.sampled_lens.device
        logits = self.logits[: inputs.num_sampled]
        self.model.head.run(graphed, hidden, logits)
        self.sampler.run(logits, inputs.settings.device, lengths, inputs.store.tokens, self.tokens)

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
        logits = self.logits[: len(params) + (0 if step.drafts is None else int(step.drafts.sum()))]
        scores = self._scorer.score(logits, self.tokens, max(wanted)) if wanted else None
        starts = self.batch.host_query_starts
        for row in (row for row, each in enumerate(params) if each.prompt_logprobs is not None):
            hidden = self.model.hidden(int(starts[row + 1]))[int(starts[row]) :]
            position = int(step.ends[row] - step.counts[row])
            self._scorer.score_prompt(step.seqs[row], hidden, position, self.logits)
        return scores
