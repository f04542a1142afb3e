"""Reads the body of a completion or a chat request. What it cannot honour, it refuses by name."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from cupyengine.config import vllm_keywords
from cupyengine.config.sampling_params import MAX_LOGPROBS, SamplingParams
from cupyengine.config.schema import Count, Integer, Schema
from cupyengine.engine.input_processor import Rendered
from cupyengine.errors import InputError, OptionError, shorten, unknown
from cupyengine.tokenizer.chat_template import ChatTemplate

MAX_CHOICES = 128
MAX_ECHOED = 2**22
"""Tokens and log-probabilities. `n` repeats them at no cost to the engine, so nothing else slows them."""
MAX_LIKELIEST = 2**23
"""Log-probabilities of a request's output. They stay in memory until it ends, so it ends there."""

SAMPLING_KEYS = frozenset(SamplingParams.model_fields) - {"logprobs", "prompt_logprobs"}
"""Those that a body and a config's `sampling` spell alike."""

# Not supported, but many clients send them with a value that asks for nothing.
_NEUTRAL: vllm_keywords.Neutral = {
    **vllm_keywords.SAMPLING,
    **dict.fromkeys(("metadata", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention")),
    **dict.fromkeys(("request_id", "safety_identifier", "service_tier", "store", "user")),
    "chat_template": (),  # a template is a program, so only the config may give one
    "documents": ([],),
    "echo": (False,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "modalities": (["text"],),
    "prompt_logprobs": (),
    "response_format": ({"type": "text"},),
    "return_token_ids": (False,),
    "return_tokens_as_token_ids": (False,),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
}
_RESERVED_VARIABLES = ("messages", "self")

_Likeliest = Annotated[Integer, Field(ge=0, le=MAX_LOGPROBS)]


@dataclass(frozen=True)
class CompletionRequest:
    """What one HTTP request asks of the engine."""

    prompts: list[Any]
    params: SamplingParams
    stream: bool
    include_usage: bool
    continuous_usage: bool
    priority: int
    echo: bool = False
    prompt_only: bool = False
    """Whether `max_tokens` was 0."""

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.params.n

    def too_large(self, prompt_tokens: int) -> str | None:
        """Why the reply would be, once the prompts are counted."""
        echoed = self.echo * prompt_tokens * self.params.n * (1 + (self.params.logprobs or 0))
        if echoed <= MAX_ECHOED:
            return None
        what = "with echo, the prompt tokens times n times (1 + logprobs)"
        return f"{what} is {echoed:,}; the limit is {MAX_ECHOED:,}"


class _StreamOptions(Schema):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: bool | None = None


class _Body(Schema):
    stream: bool = False
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)
    priority: Integer = 0

    def completion(self, prompts: list[Any], sampling: dict[str, Any], **more: bool) -> CompletionRequest:
        params, usage = SamplingParams(**sampling), bool(self.stream_options.include_usage)
        continuous = usage and bool(self.stream_options.continuous_usage_stats)
        completion = CompletionRequest(prompts, params, self.stream, usage, continuous, self.priority, **more)
        if completion.choices > MAX_CHOICES:
            raise OptionError(
                ("n" if params.n > 1 else "prompt",),
                f"n times the number of prompts is {completion.choices:,}; the limit is {MAX_CHOICES}",
            )
        if params.logprobs:
            room = MAX_LIKELIEST // (completion.choices * params.logprobs)
            params.min_tokens = min(params.min_tokens, room)
            params.max_tokens = min(params.max_tokens or room, room)
        return completion


class _CompletionBody(_Body):
    prompt: Any
    echo: bool = False
    logprobs: _Likeliest | None = None
    add_special_tokens: bool = True


class _ChatBody(_Body):
    messages: Any
    logprobs: bool = False
    top_logprobs: _Likeliest = 0
    max_completion_tokens: Count | None = None
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = {}


def read_completion(body: dict[str, Any], defaults: dict[str, Any]) -> CompletionRequest:
    """`defaults` are sampling keys, for what the body leaves out."""
    own, sampling = _split(body, _CompletionBody.model_fields)
    asked = _CompletionBody(**own)
    sampling |= {"logprobs": asked.logprobs, "prompt_logprobs": asked.logprobs if asked.echo else None}
    if prompt_only := asked.echo and sampling.get("max_tokens") == 0:
        sampling |= {"max_tokens": 1, "min_tokens": 0}
    prompts = _prompts(asked.prompt)
    if not asked.add_special_tokens:
        prompts = [Rendered(prompt) if isinstance(prompt, str) else prompt for prompt in prompts]
    return asked.completion(prompts, defaults | sampling, echo=asked.echo, prompt_only=prompt_only)


def read_chat(body: dict[str, Any], defaults: dict[str, Any], template: ChatTemplate) -> CompletionRequest:
    own, sampling = _split(body, _ChatBody.model_fields)
    asked = _ChatBody(**own)
    if asked.top_logprobs and not asked.logprobs:
        raise OptionError(("top_logprobs",), "this needs `logprobs: true`")
    if reserved := [name for name in _RESERVED_VARIABLES if name in asked.chat_template_kwargs]:
        raise OptionError(("chat_template_kwargs",), f"{reserved[0]!r} cannot be set here")
    if asked.max_completion_tokens:
        sampling["max_tokens"] = asked.max_completion_tokens
    sampling["logprobs"] = asked.top_logprobs if asked.logprobs else None
    variables = asked.model_dump(include={"add_generation_prompt", "continue_final_message"})
    try:
        prompt = Rendered(template.render(asked.messages, variables | asked.chat_template_kwargs))
    except InputError as error:
        raise OptionError(("messages",), str(error)) from None
    return asked.completion([prompt], {"max_tokens": None} | defaults | sampling)


def _split(body: dict[str, Any], own_keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The route's own keys, and the sampling keys. A null is as good as leaving the key out."""
    own, sampling = {}, {}
    for key, value in body.items():
        if value is None:
            continue
        if key in own_keys:
            own[key] = value
        elif key in SAMPLING_KEYS:
            sampling[key] = value
        elif key in _NEUTRAL:
            vllm_keywords.require_neutral(key, value, _NEUTRAL)
        else:
            problem = unknown("parameter", key[:60], {"model", *own_keys, *SAMPLING_KEYS})
            raise OptionError((key[:60],), problem, named=True)
    return own, sampling


def _prompts(prompt: Any) -> list[Any]:
    many = isinstance(prompt, list) and prompt and isinstance(prompt[0], str | list)
    prompts = prompt if many else [prompt]
    for one in prompts:
        if not (isinstance(one, str) or (isinstance(one, list) and set(map(type, one)) <= {int})):
            problem = f"must be text, a list of token ids, or a list of either, not {shorten(one)}"
            raise OptionError(("prompt",), problem)
    return prompts
