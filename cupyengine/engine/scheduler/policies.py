"""Chooses the three variants that a scheduler is made of, and assembles it. None of them needs a model."""

import logging
from dataclasses import dataclass, fields
from typing import Any, Self

from cupyengine.cache.retention import Retention
from cupyengine.config.options import Options
from cupyengine.engine.scheduler.retention import BlockDropper, ReadScores
from cupyengine.engine.scheduler.scheduler import Scheduler
from cupyengine.errors import InputError, OptionError
from cupyengine.registry.choice import Choice, choose
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from cupyengine.variant import Limits


@dataclass(frozen=True)
class Policies:
    """The choices that a scheduler is built from. A field that is named after a kind holds its variant."""

    allocator: Choice
    scheduling: Choice
    retention: Choice
    watermark: float

    @classmethod
    def of(cls, registry: Registry, options: Options) -> Self:
        others = [each.name for each in fields(cls) if each.name in KINDS.keys() - {"allocator"}]
        chosen = {kind: choose(registry, kind, options.wanted(kind)) for kind in others}
        return cls(_choose_allocator(registry, options), watermark=options.watermark, **chosen)

    @property
    def resolved(self) -> dict[str, Any]:
        """As the stats record them."""
        chosen = {kind: choice.as_config() for kind, choice in vars(self).items() if kind in KINDS}
        caching = self.allocator.variant.caches_prefixes
        return chosen | {"enable_prefix_caching": caching, "watermark": self.watermark}

    def build_retention(self, limits: Limits) -> Retention:
        policy: Retention = self.retention(limits)
        for name in ("window", "sinks", "budget"):
            if type(value := getattr(policy, name, None)) is not int or not 0 <= value < 2**31:
                raise InputError(f"retention variant {policy.name!r}: {name} must be a count, not {value!r}")
        if policy.budget and type(policy).drop is Retention.drop:
            raise InputError(f"retention variant {policy.name!r} sets a budget, so it must define drop()")
        if (policy.window or policy.budget) and (old := cannot_drop(self.allocator)):
            problem = "it does not declare 'missing_blocks' in its `features`"
            raise InputError(f"{old} cannot serve retention {policy.name!r}: {problem}")
        return policy

    def build_dropper(
        self, limits: Limits, window: int | None = None, read_scores: ReadScores | None = None
    ) -> BlockDropper | None:
        """`window` is how far back the model's layers see under this policy, or 0 if one sees everything."""
        policy = self.build_retention(limits)
        window = policy.window if window is None else window
        if window and (old := cannot_drop(self.allocator)):
            keeps_window_blocks(old)
        elif window or policy.budget:
            return BlockDropper(policy, limits, window, read_scores if policy.by_score else None)
        return None

    def build_scheduler(self, limits: Limits, dropper: BlockDropper | None) -> Scheduler:
        allocator = self.allocator(limits)
        return Scheduler(limits, allocator, self.scheduling(limits, allocator.match), dropper, self.watermark)


def cannot_drop(allocator: Choice) -> str | None:
    """The allocator, or its eviction policy, if that does not allow a running sequence to drop blocks."""
    for choice in (
        allocator,
        *(option for option in allocator.options.values() if isinstance(option, Choice)),
    ):
        if "missing_blocks" not in choice.variant.features:
            return f"{choice.variant.kind} {choice.variant.name!r}"
    return None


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
