"""The figures of a run."""

from array import array
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

from cupyengine.cache.kv_usage import KvUsage
from cupyengine.engine.request import Request


@dataclass(frozen=True)
class Memory:
    """Of one engine. None where there is no model."""

    kv_bytes_per_token: int | None = None
    """In all layers, scales included."""
    weight_bytes: int | None = None


@dataclass
class EngineStats:
    """Owns every figure of some work. It holds nothing of the engine, so those of several can be added."""

    options: dict[str, Any]
    """The resolved ones, for the record."""
    kv_usage: KvUsage
    memory: Memory = field(default_factory=Memory)
    requests: int = 0
    """Every request that was offered, rejected ones included."""
    rejected: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    preemptions: int = 0
    dropped_blocks: int = 0
    draft_tokens: int = 0
    accepted_draft_tokens: int = 0
    sequence_steps: int = 0
    decode_tokens: int = 0
    """Tokens computed one to a sequence, which the decode variant of attention serves."""
    prefill_tokens: int = 0
    decode_steps: int = 0
    decode_launches: int = 0
    launches: int = 0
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

    def add(self, other: "EngineStats") -> None:
        for name in (
            each.name for each in fields(self) if each.name not in ("options", "kv_usage", "memory")
        ):
            total = getattr(self, name)
            total += getattr(other, name)  # in place, for the arrays
            setattr(self, name, total)
        self.kv_usage.add(other.kv_usage)

    def attention_tokens(self) -> dict[str, int]:
        """How many tokens each attention variant has served, by its name."""
        chosen, served = self.options.get("attention", []), Counter[str]()
        paired = isinstance(chosen, dict) and "name" not in chosen
        for phase, tokens in (("decode", self.decode_tokens), ("prefill", self.prefill_tokens)):
            variants = chosen[phase] if paired else chosen
            for variant in variants if isinstance(variants, list) else filter(None, [variants]):
                served[variant["name"] if isinstance(variant, dict) else variant] += tokens
        return dict(served)

    def speculation(self) -> dict[str, float]:
        """The tokens that a sequence gets from a step, and the share of the drafts that were right."""
        steps = self.output_tokens - self.accepted_draft_tokens
        return {
            "tokens_per_step": _ratio(self.output_tokens, steps),
            "acceptance": _ratio(self.accepted_draft_tokens, self.draft_tokens),
        }

    def as_dict(self) -> dict[str, Any]:
        """As `LLM.stats` and `--stats` give them."""
        return {
            "options": self.options,
            "requests": self.requests,
            "rejected": self.rejected,
            "prompt_tokens": self.prompt_tokens,
            "cached_tokens": self.cached_tokens,
            "output_tokens": self.output_tokens,
            "preemptions": self.preemptions,
            "attention_tokens": self.attention_tokens(),
            "steps": self.kv_usage.steps,
            "peak_blocks": self.kv_usage.peak_blocks,
            **asdict(self.memory),
            "dropped_blocks": self.dropped_blocks,
            "draft_tokens": self.draft_tokens,
            "accepted_draft_tokens": self.accepted_draft_tokens,
            "mean_batch": _ratio(self.sequence_steps, self.kv_usage.steps),
            "launches": self.launches,
            "launches_per_decode_step": _ratio(self.decode_launches, self.decode_steps),
            "graph_replays": self.graph_replays,
            "elapsed_s": self.elapsed_s,
            "output_tokens_per_s": _ratio(self.output_tokens, self.elapsed_s),
            "ttft_s": _percentiles(self.ttft_s),
            "tpot_s": _percentiles(self.tpot_s),
            "kv": self.kv_usage.shares(),
        }


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0


def _percentiles(values: "array[float]") -> dict[str, float | None]:
    return {f"p{rank}": float(np.percentile(values, rank)) if values else None for rank in (50, 99)}
