"""One run of the engine whose runner computes nothing, on a clock that only it advances."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.engine.build import blocks_in
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.engine.scheduler.step import Step
from cupyengine.engine.stats import Memory
from cupyengine.errors import InputError, KeyPath, OptionError
from cupyengine.lab.simulate.model_cache import model_cache
from cupyengine.lab.simulate.recording import BlockMap, Timeline
from cupyengine.registry.kinds import KINDS
from cupyengine.runs.jobs import run_jobs
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.workloads import workload_jobs
from cupyengine.variant import Limits, ceil_div

STEP_MS, TOKEN_MS = 10, 0.02
CLOCK = (
    f"Time is simulated, not measured: a step counts as {STEP_MS} ms, and {TOKEN_MS} ms for each token that "
    "it computes. The waits for a first token are on that clock."
)

_AUTO_BLOCKS = 4096  # there is no model to size the pool from
_LONGEST = 2**24  # of a sequence that drops blocks, and so is not bound by the pool
_VOCAB_SIZE = 2**31 - 1


@dataclass(frozen=True)
class SimulationResult:
    stats: dict[str, Any]
    first_rejection: str | None
    timeline: Timeline
    block_map: BlockMap | None


class Simulation:
    """Owns the simulated clock, and takes the runner's place under the real engine and scheduler."""

    def __init__(self, config: RunConfig, *, map_blocks: bool = False) -> None:
        """Raises InputError for whatever is wrong with the config or its trace."""
        cache = model_cache(config)
        block_size = cache.block_size if cache else config.block_size or Limits.block_size
        try:
            num_blocks = config.num_blocks or _AUTO_BLOCKS
            if cache and config.kv_cache_memory_bytes:
                num_blocks = blocks_in(config.kv_cache_memory_bytes, cache.block_bytes)
            longest = config.max_model_len or max(block_size * num_blocks, 2)
            limits = Limits(
                block_size, num_blocks, longest, config.max_num_seqs, config.max_num_batched_tokens
            )
            policies = Policies.of(config.registry, config)
            dropper = policies.build_dropper(limits, cache.window if cache else None)
            if not config.max_model_len and dropper and dropper.least_blocks <= num_blocks:
                limits = dataclasses.replace(limits, max_model_len=_LONGEST)
            scheduler = policies.build_scheduler(limits, dropper)
        except InputError as error:
            raise config.error(_key_at_fault(error), error) from None
        if policies.retention.variant.by_score:
            problem = (
                f"retention {policies.retention.variant.name!r} goes by attention scores, which need a model"
            )
            raise config.error(("retention",), f"{problem}; use `run` or `eval`")
        self.jobs = workload_jobs(config, _VOCAB_SIZE, limits.max_model_len)

        options = dataclasses.asdict(limits) | {
            "device": "simulated",
            **policies.resolved,
            **config.model_dump(include={"plugins", "seed"}),
            **config.work(),
        }
        if cache:
            options |= config.model_dump(
                include={"model", "dtype", "kv_cache_dtype", "kv_cache_memory_bytes"}
            )
            scheduler.stats.memory = Memory(ceil_div(cache.block_bytes, block_size))
        input_processor = InputProcessor(scheduler.limits, _VOCAB_SIZE, config.seed)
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


def _key_at_fault(error: InputError) -> KeyPath:
    """A message about a variant starts with its kind. Any other is about the pool, and so the allocator."""
    if isinstance(error, OptionError):
        return error.path
    return KINDS.get(str(error).partition(" ")[0], KINDS["allocator"]).path[:1]
