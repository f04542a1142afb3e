"""What a request gives back. The names are vLLM's."""

from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Logprob:
    logprob: float
    """From the raw logits, before penalties, temperature and filters."""
    rank: int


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


@dataclass(slots=True)
class RequestOutput:
    request_id: str
    prompt: str | None
    prompt_token_ids: list[int]
    prompt_logprobs: list[TokenLogprobs | None] | None
    """None for the first token, which nothing predicts."""
    num_cached_tokens: int
    outputs: list[CompletionOutput]
