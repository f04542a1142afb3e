"""Perplexity on a text, and how far each prediction lies from that of the exact model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.config.options import Options
from cupyengine.device import HostArray
from cupyengine.engine.build import Loaded, load
from cupyengine.errors import InputError
from cupyengine.lab.evaluate.forcing import NotFinite, forced_logits
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

_MODEL_KEYS = {
    *("model", "revision", "load_format", "seed", "dtype", "max_model_len"),
    *("device", "compiler", "cpu_threads"),
}
"""These say which model it is. In the exact model every other key, of today or to come, has its default."""
_NEUTRAL_KEYS = {
    *("plugins", "generation_config", "chat_template", "max_num_seqs", "max_num_batched_tokens"),
    *("num_blocks", "kv_cache_memory_bytes", "gpu_memory_utilization"),
}
"""These alone do not make a model another than the exact one."""
_ROWS, _CHUNK = 16, 512  # the exact model's logits, and its prompt tokens, at a time


@dataclass(frozen=True)
class Quality:
    """Means over the `tokens` positions that were scored."""

    perplexity: float
    exact_perplexity: float
    kl: float
    """KL(exact || tested), in nats."""
    top1: float
    """The share of positions at which both find the same token likeliest."""
    tokens: int
    decoded: int
    """How many of them a decode step predicted."""
    exact_is_quantised: bool = False

    def as_dict(self) -> dict[str, Any]:
        return {"perplexity": self.perplexity, "kl": self.kl, "top1": self.top1, "tokens": self.tokens}


def exact_options(options: Options) -> Options:
    """The same model and dtype, with the default variants and cache."""
    return Options(**options.model_dump(include=_MODEL_KEYS))


def is_exact(options: Options) -> bool:
    ours, exact = (each.model_dump(exclude=_NEUTRAL_KEYS) for each in (options, exact_options(options)))
    if options.attention_for("decode") == options.attention_for("prefill"):
        ours["attention"] = options.attention_for("decode")
    return ours == exact


def measure_quality(
    options: Options,
    registry: Registry,
    tokens: Sequence[int],
    prefill: int,
    advance: Callable[[int], None] = lambda positions: None,
    exact_model: str | None = None,
) -> tuple[Quality, Loaded]:
    """
    Also returns the tested engine, for its stats. It and the exact one take each step together, so that no
    logits are kept. The exact one is loaded first, and small, since the other may take all that is left.
    """
    original = options.model_copy(update={"model": exact_model, "revision": None}) if exact_model else options
    alone = is_exact(options) and not exact_model
    exact = None if alone else _load_exact(original, registry, len(tokens), prefill)
    tested = load(options, registry=registry)
    if exact and exact.runner.model.vocab_size != tested.runner.model.vocab_size:
        raise InputError(f"eval.exact_model: {exact_model} has another vocabulary size than {options.model}")
    exact_logits = forced_logits(exact, tokens, prefill) if exact else None
    totals = np.zeros(4)
    for position, logits in enumerate(forced_logits(tested, tokens, prefill), start=1):
        ours = _log_softmax(logits)
        try:
            theirs = _log_softmax(next(exact_logits)) if exact_logits else ours
        except NotFinite as error:
            raise InputError(f"the exact model fails: {error}") from None
        token, same_best = tokens[position], ours.argmax() == theirs.argmax()
        totals += -ours[token], -theirs[token], (np.exp(theirs) * (theirs - ours)).sum(), same_best
        advance(1)

    scored = len(tokens) - 1
    loss, exact_loss, kl, top1 = (totals / scored).tolist()
    decoded = scored if prefill <= 1 else max(scored - prefill, 0)
    perplexities = float(np.exp(loss)), float(np.exp(exact_loss))
    quantised = bool((exact or tested).engine.stats.options["quantization"])
    return Quality(*perplexities, max(kl, 0), top1, scored, decoded, quantised), tested


def _load_exact(options: Options, registry: Registry, length: int, prefill: int) -> Loaded:
    limits = Limits()
    sizes = {
        "block_size": limits.block_size,
        "num_blocks": limits.blocks_for(length),
        "max_num_seqs": _ROWS,
        "max_num_batched_tokens": min(max(prefill, _ROWS), _CHUNK),
    }
    return load(exact_options(options).model_copy(update=sizes), registry=registry)


def _log_softmax(logits: HostArray) -> HostArray:
    shifted = logits - logits.max()
    result: HostArray = shifted - np.log(np.exp(shifted).sum())
    return result
