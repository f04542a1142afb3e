"""Times an allocator, or a policy of the cache, under the real scheduler with no model."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cupyengine.config.options import BlockSize, NumBlocks, Options
from cupyengine.device import Device
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, SuiteKind, VariantUnderTest
from cupyengine.lab.bench.kinds.workload import Requests, WorkloadAxes, serve
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.rounds import on_host
from cupyengine.lab.check.policies.allocator import allocator_for
from cupyengine.lab.check.policies.by_kind import check_policy
from cupyengine.lab.check.policies.no_model import VOCAB_SIZE, engine_without_model
from cupyengine.registry.choice import choose
from cupyengine.variant import Limits

_CHECK_RUNS = 30


class AllocatorAxes(WorkloadAxes):
    block_size: BlockSize = 16
    num_blocks: NumBlocks = 4096

    named = ("requests", "prompt", "output", "num_blocks")


class _Serving:
    """Each call serves the requests from an empty pool."""

    def __init__(self, policies: Policies, axes: AllocatorAxes, requests: Requests) -> None:
        self._policies, self._requests = policies, requests
        self._limits = Limits(axes.block_size, axes.num_blocks, axes.longest, axes.max_num_seqs)
        self._scores = np.random.default_rng(0).random(self._limits.max_blocks_per_seq)
        self.figures: dict[str, Any] = {}

    def __call__(self) -> None:
        engine = engine_without_model(self._limits, self._policies, lambda seat: self._scores)
        hit_rate = serve(engine, self._requests)["hit_rate"]
        stats = engine.stats.as_dict()
        self.figures = {
            "hit_rate": hit_rate,
            "mean_batch": stats["mean_batch"],
            "kv.token_states": stats["kv"]["token_states"],
            "preemptions": stats["preemptions"],
        }


class Allocators(SuiteKind):
    """Suites of allocators and cache policies. Owns the record of which have passed their check."""

    axes = AllocatorAxes
    runs_kernels = False
    uses_device = False

    def __init__(self, kind: str, plugins: Sequence[str]) -> None:
        super().__init__(kind, plugins)
        self._checked: set[str] = set()

    def names(self) -> list[str]:
        return [entry.variant.name for entry in self.registry.entries(self.kind)]

    def validate(self, tested: VariantUnderTest) -> None:
        self._policies(tested)

    def default(self, device: Device, axes: Any) -> str:
        return str(choose(self.registry, self.kind, "auto").variant.name)

    def measure(
        self, bench: Bench, axes: AllocatorAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        timer, requests = InterleavedTimer(), axes.draw(VOCAB_SIZE, 0)
        servings = {}
        for tested in variants:
            with timer.judging(label := tested.label):
                policies = self._policies(tested)
                if label not in self._checked:
                    check_policy(self.registry, self.kind, tested.wanted, _CHECK_RUNS)
                    self._checked.add(label)
                servings[label] = _Serving(policies, axes, requests)
                timer.add(label, on_host(servings[label]))
        timer.run(bench.budget)
        for label, measured in timer.measured().items():
            rate = sum(output for _, output in requests) / statistics.median(measured.samples)
            measured.details.update(
                timing="host", figures={"output_tokens_per_s": rate} | servings[label].figures
            )
        return timer.outcomes

    def _policies(self, tested: VariantUnderTest) -> Policies:
        """What is not under test is the default."""
        wanted: dict[str, Any] = {} if self.kind in ("allocator", "eviction") else {self.kind: tested.wanted}
        policies = Policies.of(self.registry, Options(**wanted))
        return replace(policies, allocator=allocator_for(self.registry, self.kind, tested.wanted))
