"""The figures of a run."""

from array import array
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from cupyengine.cache.kv_usage import Ledger
from cupyengine.engine.request import Request


@dataclass
class Counters:
    requests: int = 0
    """Every request that was offered, rejected ones included."""
    rejected: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    sequence_steps: int = 0
    decode_steps: int = 0
    decode_launches: int = 0
    graph_replays: int = 0
    elapsed_s: float = 0.0
    """The time during which the engine had work."""
    ttft_s: "array[float]" = field(default_factory=lambda: array("d"))
    tpot_s: "array[float]" = field(default_factory=lambda: array("d"))

    def record(self, request: Request, now: float) -> None:
        """A request has ended."""
        lengths = [len(seq.output) for seq in request.sequences]
        self.output_tokens += sum(lengths)
        if request.num_cached_tokens is not None:
            self.prompt_tokens += len(request.prompt)
            self.cached_tokens += request.num_cached_tokens
        if request.first_token_at is not None:
            self.ttft_s.append(request.first_token_at - request.arrived)
            if max(lengths) > 1:
                self.tpot_s.append((now - request.first_token_at) / (max(lengths) - 1))


@dataclass
class Tally:
    """The figures of some work, apart from the engine that did it, so that those of several can be added."""

    options: dict[str, Any]
    counters: Counters
    ledger: Ledger
    preemptions: int

    def add(self, other: "Tally") -> None:
        for name in (counter.name for counter in fields(Counters)):
            total = getattr(self.counters, name)
            total += getattr(other.counters, name)  # in place, for the arrays
            setattr(self.counters, name, total)
        self.ledger.add(other.ledger)
        self.preemptions += other.preemptions

    def stats(self) -> dict[str, Any]:
        counters, ledger = self.counters, self.ledger
        return {
            "options": self.options,
            "requests": counters.requests,
            "rejected": counters.rejected,
            "prompt_tokens": counters.prompt_tokens,
            "cached_tokens": counters.cached_tokens,
            "output_tokens": counters.output_tokens,
            "preemptions": self.preemptions,
            "mean_batch": _ratio(counters.sequence_steps, ledger.steps),
            "launches_per_decode_step": _ratio(counters.decode_launches, counters.decode_steps),
            "graph_replays": counters.graph_replays,
            "elapsed_s": counters.elapsed_s,
            "output_tokens_per_s": _ratio(counters.output_tokens, counters.elapsed_s),
            "ttft_s": _percentiles(counters.ttft_s),
            "tpot_s": _percentiles(counters.tpot_s),
            "kv": ledger.shares(),
        }


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0


def _percentiles(values: "array[float]") -> dict[str, float | None]:
    return {f"p{rank}": float(np.percentile(values, rank)) if values else None for rank in (50, 99)}
