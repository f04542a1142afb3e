"""A request, and its sequences: one for each sample."""

import itertools
from collections.abc import Sized
from dataclasses import dataclass, field

import numpy as np

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray, int32
from cupyengine.engine.outputs import CompletionOutput, RequestOutput, TokenLogprobs
from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer

NO_SEAT = -1

_ids = itertools.count()


@dataclass(eq=False, slots=True)
class Request:
    index: int
    prompt: Sized
    """Token ids: an array, or an object with `__array__` that makes them only when they are needed."""
    prompt_text: str | None
    params: SamplingParams
    max_tokens: int
    """As asked, but no further than `max_model_len`."""
    stop_ids: frozenset[int]
    seed: str
    sequences: list["Sequence"] = field(default_factory=list)
    unfinished: int = 0
    arrived: float = 0.0
    first_token_at: float | None = None
    num_cached_tokens: int | None = None
    """At its first admission."""
    prompt_logprobs: list[TokenLogprobs | None] | None = None
    error: str | None = None

    def output(self) -> RequestOutput:
        completions = [
            CompletionOutput(seq.sample, seq.output_text, seq.output, seq.finish_reason, seq.logprobs)
            for seq in self.sequences
        ]
        prompt_ids, cached = np.asarray(self.prompt).tolist(), self.num_cached_tokens or 0
        return RequestOutput(
            str(self.index), self.prompt_text, prompt_ids, self.prompt_logprobs, cached, completions
        )


class Sequence:
    """Only retired tokens are here. A token that is still being sampled is known to the scheduler alone."""

    __slots__ = (
        *("_buffer", "_filled", "finish_reason", "forks", "id", "logprobs", "max_tokens", "num_computed"),
        *("output", "prompt_len", "request", "sample", "seat", "stepwise", "stop_ids", "text"),
    )

    def __init__(self, request: Request, sample: int, text: IncrementalDetokenizer | None = None) -> None:
        self.id = next(_ids)
        self.request = request
        self.sample = sample
        self.prompt_len = len(request.prompt)
        self.max_tokens = request.max_tokens
        self.stop_ids = request.stop_ids
        self.output: list[int] = []
        self.text = text
        self.logprobs: list[TokenLogprobs] | None = None if request.params.logprobs is None else []
        self.finish_reason: str | None = None
        self.num_computed = 0
        self.seat = NO_SEAT
        """Its row in the arrays that the scheduler and the device keep, while it runs."""
        self.forks: list[Sequence] = []
        """The request's other samples, until they can start from this one's prompt."""
        self.stepwise = False
        """Whether it pauses after each token until `Scheduler.resume`, as a beam does."""
        self._buffer: HostArray | None = None
        self._filled = self.prompt_len

    def __len__(self) -> int:
        return self.prompt_len + len(self.output)

    @property
    def output_text(self) -> str:
        return "".join(self.text.pieces) if self.text else ""

    @property
    def tokens(self) -> HostArray:
        """Brought up to date only when read: appending to a list is all that a step pays."""
        if self._buffer is None:
            self._buffer = np.empty(self.prompt_len + self.max_tokens, int32)
            self._buffer[: self.prompt_len] = np.asarray(self.request.prompt)
        length = self.prompt_len + len(self.output)
        if self._filled < length:
            self._buffer[self._filled : length] = self.output[self._filled - self.prompt_len :]
            self._filled = length
        return self._buffer[:length]

    def replace_last(self, token: int) -> None:
        self.output[-1] = token
        self._filled = min(self._filled, len(self) - 1)

    def drop_tokens(self) -> None:
        self._buffer, self._filled = None, self.prompt_len
