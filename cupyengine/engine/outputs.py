"""What a request gives back. The names are vLLM's."""

from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Logprob:
    logprob: float
    """From the raw logits, before penalties, temperature and filters."""
    rank: int
    decoded_token: str | None = field(default=None, compare=False)


TokenLogprobs: TypeAlias = dict[int, Logprob]
"""At one position: the token that is there, first, then the likeliest ones."""


@dataclass(slots=True)
class CompletionOutput:
    index: int
    text: str
    token_ids: list[int]
    finish_reason: str | None
    """`stop`, `length` or `abort`."""
    logprobs: list[TokenLogprobs] | None
    cumulative_logprob: float | None = None
    """The sum over the tokens, if `logprobs` was asked for."""
    stop_reason: int | str | None = None
    """The stop string or stop token id that ended it. None for an end-of-sequence token."""


@dataclass(frozen=True, slots=True)
class RequestMetrics:
    """In seconds, on the clock of `time.time()`."""

    arrival_time: float
    first_scheduled_time: float
    first_token_time: float
    last_token_time: float
    finished_time: float
    time_in_queue: float


@dataclass(slots=True)
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[TokenLogprobs | None] | None
    """None for the first token, which nothing predicts."""
    num_cached_tokens: int
    outputs: list[CompletionOutput]
    finished: bool = True
    metrics: RequestMetrics | None = field(default=None, compare=False)
