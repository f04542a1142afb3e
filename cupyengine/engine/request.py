"""A request, and its sequences: one for each sample."""

import itertools
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field

import numpy as np

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray, int32
from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.progress import Progress, State
from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer

NO_SEAT = -1

_ids = itertools.count()


@dataclass(eq=False, slots=True)
class Request:
    """One prompt with its parameters. It owns a sequence for each sample, and its own times."""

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
    scheduled_at: float | None = None
    first_token_at: float | None = None
    finished_at: float | None = None
    num_cached_tokens: int | None = None
    """At its first admission."""
    prompt_logprobs: list[TokenLogprobs | None] | None = None
    error: str | None = None
    priority: int = 0
    biases: HostArray | None = None
    """The sampler's BIAS entries, for `logit_bias` and `min_tokens`."""
    stop_reasons: Mapping[int, int | str] = field(default_factory=dict)
    """How the caller named each of its own `stop_ids`."""


class Sequence:
    """
    One sample of a request. It owns its tokens, of which only retired ones are here: a token that is still
    being sampled is on the device alone. The scheduler owns its state, its seat and its progress.
    """

    __slots__ = (
        *("_buffer", "_filled", "finish_reason", "forks", "id", "logprobs", "max_tokens", "output"),
        *("progress", "prompt_len", "request", "sample", "seat", "state", "stepwise", "stop_ids"),
        *("stops_at", "text"),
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
        self.state = State.NEW
        self.seat = NO_SEAT
        """Its row in the arrays that the scheduler and the device keep, while it runs."""
        self.progress: Progress | None = None
        self.stops_at = 0
        """The length of output at which it next ends or pauses."""
        self.forks: list[Sequence] = []
        """The request's other samples, until they can start from this one's prompt."""
        self.stepwise = False
        """Whether it pauses after each token until `Scheduler.resume`, as a beam does."""
        self._buffer: HostArray | None = None
        self._filled = self.prompt_len

    def __len__(self) -> int:
        return self.prompt_len + len(self.output)

    @property
    def num_computed(self) -> int:
        return self.progress.computed_len[self.seat] if self.progress else 0

    @property
    def priority(self) -> int:
        return self.request.priority

    @property
    def output_text(self) -> str:
        return "".join(self.text.pieces) if self.text else ""

    @property
    def stop_reason(self) -> int | str | None:
        if self.finish_reason != "stop":
            return None
        return (self.text and self.text.stopped_at) or self.request.stop_reasons.get(self.output[-1])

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

    def put_drafts(self, drafts: list[int]) -> None:
        """They lie just past `tokens`, where only `span` sees them, until real tokens take their place."""
        length = len(self.tokens)
        self.span(length, length + len(drafts))[:] = drafts

    def span(self, start: int, end: int) -> HostArray:
        buffer = self.tokens.base
        assert buffer is not None
        return buffer[start:end]

    def replace_last(self, token: int) -> None:
        self.output[-1] = token
        self._filled = min(self._filled, len(self) - 1)

    def drop_tokens(self) -> None:
        self._buffer, self._filled = None, self.prompt_len
