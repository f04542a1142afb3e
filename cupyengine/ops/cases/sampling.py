"""Cases for the sampler and for log-probabilities."""

from dataclasses import dataclass, replace

import numpy as np

from cupyengine.device import FLOATS, Device, bfloat16, float32, int32
from cupyengine.ops.cases.base import (
    LARGE_VOCABULARY,
    Arrays,
    Buffers,
    Build,
    Call,
    Case,
    Cost,
    Helper,
    normal,
    unwritten,
)
from cupyengine.ops.small.logprobs import rank_tokens
from cupyengine.ops.small.sampler import BIAS, BIAS_WORDS, SETTINGS, SETTINGS_WORDS, SamplerSpec, sample
from cupyengine.variant import Limits

_HISTORY = 40


@dataclass(frozen=True)
class SamplerCase(Case):
    """The noise is part of the contract, so a variant must draw the very tokens that the reference does."""

    spec: SamplerSpec
    rows: int
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    penalties: bool = False
    awkward: bool = False
    """One row has a tie, and another is padding."""

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, rows = self.spec, self.rows
        settings = np.zeros(rows, SETTINGS)
        for name in ("temperature", "top_k", "top_p", "min_p"):
            settings[name] = getattr(self, name)
        settings["stream"] = rng.integers(0, 2**64, rows, np.uint64)
        settings["seat"], settings["prompt_len"] = rng.permutation(rows), 5
        penalties = (1.3, 0.7, 0.4) if self.penalties else (1, 0, 0)
        settings["repetition_penalty"], settings["presence_penalty"], settings["frequency_penalty"] = (
            penalties
        )
        logits = normal(rng, (rows, spec.vocab_size), spec.dtype, 2)
        lengths = rng.integers(6, _HISTORY, rows, int32)
        logits[-1, -1] = logits[-1].max() + 1  # the very last token is the likeliest
        if self.awkward:
            logits[0, [1, -1]] = logits[0].max()  # a tie, with the very last token in it
            lengths[1] = 0  # padding
        # Histories are of likely tokens, or penalties would change nothing.
        history = np.zeros((rows, _HISTORY + 1), int32)
        likely = np.argsort(logits.astype(float32), axis=1)[:, -12:]
        history[settings["seat"]] = np.take_along_axis(likely, rng.integers(0, 12, history.shape), axis=1)
        words = settings.view(int32).reshape(rows, SETTINGS_WORDS)
        out = unwritten((rows,), int32)
        arrays = {"logits": logits, "settings": words, "lengths": lengths, "history": history, "out": out}
        if spec.logit_bias:
            # The likeliest tokens first. Each ban ends just before, at or just after the row's length.
            biases = np.zeros((rows, min(spec.vocab_size, 150)), BIAS)
            seats, shape = settings["seat"], biases.shape
            biases["token"][seats] = np.argsort(-logits.astype(float32), axis=1)[:, : shape[1]]
            biases["bias"] = rng.normal(0, 3, shape)
            biases["banned_below"][seats] = lengths[:, None] + rng.integers(-1, 2, shape)
            settings["num_biases"] = np.linspace(0, shape[1], rows)
            arrays["biases"] = biases.view(int32).reshape(*shape, BIAS_WORDS)
        if spec.multi_query:
            # Rows share seats in threes. The drafts are right, so no row's history depends on their order.
            first = np.arange(rows) // 3 * 3
            settings["seat"] = settings["seat"][first]
            lengths[:] = np.where(
                lengths > 0, np.minimum(lengths[first], _HISTORY - 3) + np.arange(rows) % 3, 0
            )
            drafted = self.expected(arrays)["history"]
            for row in np.flatnonzero(np.arange(rows) % 3 < 2):
                at = settings["seat"][row], lengths[row]
                history[at] = drafted[at]
        return arrays

    def expected(self, arrays: Arrays) -> Arrays:
        out, history = arrays["out"].copy(), arrays["history"].copy()
        for row, settings in enumerate(arrays["settings"].view(SETTINGS)[:, 0]):
            if length := arrays["lengths"][row]:
                tokens = history[settings["seat"]]
                count = settings["num_biases"]
                biases = arrays["biases"][settings["seat"], :count].view(BIAS)[:, 0] if count else None
                out[row] = tokens[length] = sample(arrays["logits"][row], settings, tokens[:length], biases)
        return {"out": out, "history": history}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        sampler = build(device, self.spec, Limits(max_num_seqs=self.rows))
        if self.spec.logit_bias:
            sampler.biases = buffers["biases"]
        operands = [buffers[name] for name in ("logits", "settings", "lengths", "history", "out")]
        return Call(lambda: sampler.run(*operands))

    def cost(self) -> Cost:
        return Cost((self.rows - self.awkward) * self.spec.vocab_size * self.spec.dtype.itemsize, 0)


@dataclass(frozen=True)
class LogprobsCase(Case):
    spec: SamplerSpec
    rows: int
    k: int

    def arrays(self, rng: np.random.Generator) -> Arrays:
        spec, shape = self.spec, (self.rows, 1 + self.k)
        logits = normal(rng, (self.rows, spec.vocab_size), float32, 3) + 90
        logits[-1, -1] = logits[-1].max() + 1  # the very last token is the likeliest
        return {
            "logits": logits.astype(spec.dtype),
            "tokens": rng.integers(0, spec.vocab_size, self.rows, int32),
            "ids": unwritten(shape, int32),
            "values": unwritten(shape, float32),
        }

    def expected(self, arrays: Arrays) -> Arrays:
        ids, values = rank_tokens(arrays["logits"], arrays["tokens"], self.k)
        return {"ids": ids, "values": values}

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        logprobs = build(device, self.spec, Limits(max_num_seqs=self.rows))
        return Call(lambda: logprobs.run(*(buffers[name] for name in ("logits", "tokens", "ids", "values"))))

    def cost(self) -> Cost:
        return Cost(self.rows * self.spec.vocab_size * self.spec.dtype.itemsize, 0)


_SPECS = [*(SamplerSpec(dtype, 2056) for dtype in FLOATS), SamplerSpec(float32, 37)]
_LARGE = SamplerSpec(bfloat16, LARGE_VOCABULARY)


def sampler_cases() -> list[Case]:
    found: list[SamplerCase] = []
    for spec in _SPECS:
        found += [
            SamplerCase(spec, 12, temperature=0),
            SamplerCase(spec, 12),
            SamplerCase(spec, 12, temperature=1.5, top_k=5),
            SamplerCase(spec, 12, top_p=0.6),
            SamplerCase(spec, 12, temperature=2, min_p=0.2),
            SamplerCase(spec, 12, temperature=0, penalties=True),
            SamplerCase(spec, 12, 0.8, 20, 0.9, 0.01, penalties=True),
            SamplerCase(replace(spec, logit_bias=True), 12, temperature=0),
            SamplerCase(replace(spec, logit_bias=True), 12, 0.8, 20, 0.9, penalties=True),
        ]
    found.append(SamplerCase(replace(_SPECS[0], multi_query=True), 12, top_p=0.9, penalties=True))
    found += [SamplerCase(_LARGE, 3, temperature=0), SamplerCase(_LARGE, 3, 0.8, 50, 0.9)]
    return [replace(case, awkward=True) for case in found]


def logprobs_cases() -> list[Case]:
    return [*(LogprobsCase(spec, 4, k) for spec in _SPECS for k in (0, 5)), LogprobsCase(_LARGE, 3, 5)]
