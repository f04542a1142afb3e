"""The figures of some work, apart from the engine that did it, so that those of several can be added."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from cupyengine.cache.accounting import Ledger
from cupyengine.engine.build import Loaded
from cupyengine.engine.stats import Stats


@dataclass
class Tally:
    options: dict[str, Any]
    device: str
    emulated: bool
    block_bytes: int
    counters: Stats
    ledger: Ledger
    preemptions: int

    @classmethod
    def take(cls, loaded: Loaded) -> Self:
        """From an idle engine, which then counts from zero."""
        engine, scheduler, device = loaded.engine, loaded.engine.scheduler, loaded.runner.device
        tally = cls(
            dict(engine.options),
            f"{device.name} ({device.description})",
            device.capabilities.emulated,
            loaded.runner.model.block_bytes,
            engine.counters,
            scheduler.ledger,
            scheduler.preemptions,
        )
        engine.counters, scheduler.preemptions = Stats(), 0
        scheduler.ledger = Ledger(scheduler.limits.block_size)
        return tally

    def add(self, other: Self) -> None:
        for field in dataclasses.fields(Stats):
            total = getattr(self.counters, field.name)
            total += getattr(other.counters, field.name)
            setattr(self.counters, field.name, total)
        self.ledger.add(other.ledger)
        self.preemptions += other.preemptions

    def stats(self) -> dict[str, Any]:
        """As `Engine.stats` gives them."""
        return self.counters.summary(self.options, self.ledger, self.preemptions)
