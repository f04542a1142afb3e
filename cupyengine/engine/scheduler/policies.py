"""Chooses the three variants that a scheduler is made of, and assembles it. None of them needs a model."""

import logging
from dataclasses import dataclass
from typing import Any, Self

from cupyengine.cache.retention import Retention
from cupyengine.config.options import Options
from cupyengine.engine.scheduler.retention import BlockDropper, ReadScores
from cupyengine.engine.scheduler.scheduler import Scheduler
from cupyengine.errors import InputError, OptionError
from cupyengine.registry.choice import Choice, choose
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits


@dataclass(frozen=True)
class Policies:
    allocator: Choice
    scheduling: Choice
    retention: Choice
    watermark: float

    @classmethod
    def of(cls, registry: Registry, options: Options) -> Self:
        scheduling, retention = (
            choose(registry, kind, options.wanted(kind)) for kind in ("scheduling", "retention")
        )
        return cls(_choose_allocator(registry, options), scheduling, retention, options.watermark)

    @property
    def resolved(self) -> dict[str, Any]:
        """As the stats record them."""
        return {
            "allocator": self.allocator.as_config(),
            "enable_prefix_caching": self.allocator.variant.caches_prefixes,
            "scheduling": self.scheduling.as_config(),
            "watermark": self.watermark,
            "retention": self.retention.as_config(),
        }

    def build_retention(self, limits: Limits) -> Retention:
        policy: Retention = self.retention(limits)
        for name in ("window", "sinks", "budget"):
            if type(value := getattr(policy, name, None)) is not int or not 0 <= value < 2**31:
                raise InputError(f"retention variant {policy.name!r}: {name} must be a count, not {value!r}")
        if policy.budget and type(policy).drop is Retention.drop:
            raise InputError(f"retention variant {policy.name!r} sets a budget, so it must define drop()")
        if (policy.window or policy.budget) and not self._can_drop:
            raise InputError(
                f"allocator {self.allocator.variant.name!r} cannot serve retention {policy.name!r}: "
                "it does not declare 'missing_blocks' in its `features`"
            )
        return policy

    def build_dropper(
        self, limits: Limits, window: int | None = None, read_scores: ReadScores | None = None
    ) -> BlockDropper | None:
        """`window` is how far back the model's layers see under this policy, or 0 if one sees everything."""
        policy = self.build_retention(limits)
        window = policy.window if window is None else window
        if window and not self._can_drop:
            keeps_window_blocks(f"allocator {self.allocator.variant.name!r}")
        elif window or policy.budget:
            return BlockDropper(policy, limits, window, read_scores if policy.by_score else None)
        return None

    def build_scheduler(self, limits: Limits, dropper: BlockDropper | None) -> Scheduler:
        allocator = self.allocator(limits)
        return Scheduler(limits, allocator, self.scheduling(limits, allocator.match), dropper, self.watermark)

    @property
    def _can_drop(self) -> bool:
        return "missing_blocks" in self.allocator.variant.features


def keeps_window_blocks(variant: str) -> None:
    logging.getLogger("cupyengine").warning(
        "Blocks behind the sliding window are kept: %s does not declare 'missing_blocks'.", variant
    )


def _choose_allocator(registry: Registry, options: Options) -> Choice:
    caching = options.enable_prefix_caching
    wanted = "paged" if options.allocator == "auto" and caching is False else options.allocator
    choice = choose(registry, "allocator", wanted)
    if caching is not None and caching != choice.variant.caches_prefixes:
        does = "does" if choice.variant.caches_prefixes else "does not"
        but = f"allocator {choice.variant.name!r} {does} cache prefixes"
        problem = f"enable_prefix_caching is {caching}, but {but}"
        raise OptionError(("enable_prefix_caching",), problem, named=True)
    return choice
