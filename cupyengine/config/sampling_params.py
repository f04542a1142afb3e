"""How one request is sampled. Names, defaults and meanings are vLLM's."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from cupyengine.config import vllm_keywords
from cupyengine.config.schema import Count, Integer, Number, Schema
from cupyengine.errors import OptionError

MAX_SAMPLES = 1024
MAX_LOGPROBS = 128
MAX_STOPS = 256
MAX_STOP_LENGTH = 1024
MAX_LOGIT_BIASES = 1024


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | int) else value


_Penalty = Annotated[Number, Field(ge=-2, le=2)]
_Bias = Annotated[Number, Field(ge=-1e9, le=1e9)]
_Logprobs = Annotated[Integer, Field(ge=0, le=MAX_LOGPROBS)]
_Stop = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]


class SamplingParams(Schema):
    """How the tokens of a request are chosen, when it stops, and which log-probabilities it reports."""

    model_config = ConfigDict(validate_assignment=True)

    n: Annotated[Count, Field(le=MAX_SAMPLES)] = 1
    temperature: Annotated[Number, Field(ge=0, le=1e6)] = 1.0
    """0 is greedy."""
    top_k: Annotated[Integer, Field(ge=-1)] = 0
    """0 or -1 keeps every token."""
    top_p: Annotated[Number, Field(gt=0, le=1)] = 1.0
    min_p: Annotated[Number, Field(ge=0, le=1)] = 0.0
    repetition_penalty: Annotated[Number, Field(ge=1e-6, le=1e6)] = 1.0
    presence_penalty: _Penalty = 0.0
    frequency_penalty: _Penalty = 0.0
    seed: Integer | None = None
    max_tokens: Count | None = 16
    """None runs to `max_model_len`."""
    stop: Annotated[list[_Stop], Field(max_length=MAX_STOPS), BeforeValidator(_listed)] = []
    stop_token_ids: Annotated[list[Integer], Field(max_length=MAX_STOPS), BeforeValidator(_listed)] = []
    ignore_eos: bool = False
    logprobs: _Logprobs | None = None
    prompt_logprobs: _Logprobs | None = None
    min_tokens: Annotated[Integer, Field(ge=0)] = 0
    """Nothing but `max_model_len` ends the output before it has this many."""
    logit_bias: Annotated[dict[Integer, _Bias], Field(max_length=MAX_LOGIT_BIASES)] | None = None
    skip_special_tokens: bool = True
    include_stop_str_in_output: bool = False

    neutral = vllm_keywords.SAMPLING

    @model_validator(mode="after")
    def _room_for_min_tokens(self) -> Self:
        if self.max_tokens is not None and self.min_tokens > self.max_tokens:
            raise OptionError(("min_tokens",), f"{self.min_tokens} is above max_tokens, {self.max_tokens}")
        return self


class BeamSearchParams(Schema):
    model_config = ConfigDict(validate_assignment=True)

    beam_width: Annotated[Count, Field(le=MAX_LOGPROBS // 2)]
    max_tokens: Count
    ignore_eos: bool = False
    length_penalty: Annotated[Number, Field(ge=-10, le=10)] = 1.0
    """Results are ranked by log-probability over length to this power. The length includes the prompt."""
