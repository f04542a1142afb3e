"""Turns a request that has ended into the result that `LLM` returns."""

import functools
import time

import numpy as np

from cupyengine.engine.outputs import CompletionOutput, Logprob, RequestMetrics, RequestOutput, TokenLogprobs
from cupyengine.engine.request import Request, Sequence
from cupyengine.tokenizer.tokenizer import Tokenizer


class ResultBuilder:
    """For one call. It owns the names of the tokens that it has met."""

    def __init__(self, tokenizer: Tokenizer | None, now: float) -> None:
        """`now` is the engine's clock, which has no fixed origin."""
        self._origin = time.time() - now
        self._tokenizer = tokenizer
        self._name = functools.cache(self._decode)

    def build(self, request: Request) -> RequestOutput:
        scores = request.prompt_logprobs
        return RequestOutput(
            request_id=str(request.index),
            prompt=request.prompt_text,
            prompt_token_ids=np.asarray(request.prompt).tolist(),
            prompt_logprobs=scores and [found and self._named(found) for found in scores],
            num_cached_tokens=request.num_cached_tokens or 0,
            outputs=list(map(self._completion, request.sequences)),
            metrics=self._metrics(request),
        )

    def _completion(self, seq: Sequence) -> CompletionOutput:
        output = CompletionOutput(seq.sample, seq.output_text, seq.output, seq.finish_reason, None)
        output.stop_reason = seq.stop_reason
        if seq.logprobs is not None:
            output.logprobs = list(map(self._named, seq.logprobs))
            scored = zip(seq.logprobs, seq.output, strict=True)
            output.cumulative_logprob = sum(found[token].logprob for found, token in scored)
        return output

    def _named(self, found: TokenLogprobs) -> TokenLogprobs:
        return {token: Logprob(each.logprob, each.rank, self._name(token)) for token, each in found.items()}

    def _decode(self, token: int) -> str | None:
        return self._tokenizer.continuation([token], special_tokens=True) if self._tokenizer else None

    def _metrics(self, request: Request) -> RequestMetrics:
        arrival, scheduled, first_token, finished = (
            self._origin + (at or request.arrived)
            for at in (request.arrived, request.scheduled_at, request.first_token_at, request.finished_at)
        )
        return RequestMetrics(arrival, scheduled, first_token, finished, finished, scheduled - arrival)
