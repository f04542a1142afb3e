"""One run of the engine whose runner computes nothing, on a clock that only it advances."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.engine.build import choose_allocator, make_scheduler
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.step import Step
from cupyengine.errors import InputError
from cupyengine.lab.simulate.recording import BlockMap, Timeline
from cupyengine.registry.choice import choose
from cupyengine.runs.jobs import run_jobs
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.workloads import workload_jobs
from cupyengine.variant import Limits

STEP_MS, TOKEN_MS = 10, 0.02
CLOCK = (
    f"Time is simulated, not measured: a step counts as {STEP_MS} ms, and {TOKEN_MS} ms for each token that "
    "it computes. That affects only the step at which a timed arrival joins the queue."
)

_AUTO_BLOCKS = 4096  # there is no model to size the pool from
_VOCAB_SIZE = 2**31 - 1


@dataclass(frozen=True)
class SimulationResult:
    stats: dict[str, Any]
    first_rejection: str | None
    timeline: Timeline
    block_map: BlockMap | None


class Simulation:
    def __init__(self, config: RunConfig, *, map_blocks: bool = False) -> None:
        """Raises InputError for whatever is wrong with the config or its trace."""
        block_size, num_blocks = config.block_size or Limits.block_size, config.num_blocks or _AUTO_BLOCKS
        longest = config.max_model_len or max(block_size * num_blocks, 2)
        limits = Limits(block_size, num_blocks, longest, config.max_num_seqs, config.max_num_batched_tokens)
        try:
            choice = choose_allocator(config.registry, config)
            scheduling = choose(config.registry, "scheduling", config.scheduling)
            scheduler = make_scheduler(limits, choice, scheduling)
        except InputError as error:
            raise config.error(("allocator",), error) from None
        self.jobs = workload_jobs(config, _VOCAB_SIZE, longest)

        options = dataclasses.asdict(limits) | {
            "device": "simulated",
            "allocator": choice.as_config(),
            "scheduling": scheduling.as_config(),
            "enable_prefix_caching": choice.variant.caches_prefixes,
            **config.model_dump(include={"plugins", "seed"}),
            **config.work(),
        }
        input_processor = InputProcessor(scheduler.allocator, _VOCAB_SIZE, config.seed)
        self._engine = Engine(
            scheduler, self, input_processor, options, overlap=False, clock=lambda: self._now
        )
        self._now, self._sampled = 0.0, 0
        self._timeline = Timeline()
        self._map = BlockMap(scheduler) if map_blocks and num_blocks <= BlockMap.MOST_BLOCKS else None

    def run(self, on_step: Callable[[int], None] = lambda ended: None) -> SimulationResult:
        rejection = None
        for outcome in run_jobs(self._engine, self.jobs, wait=self._wait, on_step=on_step):
            rejection = rejection or (outcome.error and f"request {outcome.job.index}: {outcome.error}")
        self._timeline.close(self._now)
        return SimulationResult(self._engine.stats.as_dict(), rejection, self._timeline, self._map)

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        """As a runner. No two sampled tokens are alike, so only prompts give hits."""
        self._wait((STEP_MS + TOKEN_MS * int(step.counts.sum())) / 1000)
        self._timeline.record(self._now, step)
        if self._map:
            self._map.record(step)
        first = self._sampled % (_VOCAB_SIZE - len(step.seqs))
        self._sampled += len(step.seqs)
        return Launched(lambda: np.arange(first, first + len(step.seqs)))

    def _wait(self, seconds: float) -> None:
        self._now += seconds
