"""Reads the body of a completion or a chat request. What it cannot honour, it refuses by name."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from cupyengine.config.sampling_params import MAX_LOGPROBS, SamplingParams
from cupyengine.config.schema import Count, Integer, Schema
from cupyengine.engine.input_processor import Rendered
from cupyengine.errors import InputError, OptionError, shorten, unknown
from cupyengine.tokenizer.chat_template import ChatTemplate

MAX_CHOICES = 128

SAMPLING_KEYS = frozenset(SamplingParams.model_fields) - {"logprobs", "prompt_logprobs"}
"""Those that a body and a config's `sampling` spell alike."""

_NO_EFFECT_ON_RESULT = frozenset(
    {"metadata", "parallel_tool_calls", "prompt_cache_key", "prompt_cache_retention"}
    | {"safety_identifier", "service_tier", "store", "user"}
)
# Not supported, but many clients send them with a value that asks for nothing.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "best_of": (1,),
    "function_call": ("none", "auto"),
    "functions": ([],),
    "modalities": (["text"],),
    "response_format": ({"type": "text"},),
    "suffix": ("",),
    "tool_choice": ("none", "auto"),
    "tools": ([],),
    "use_beam_search": (False,),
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
    echo: bool = False

    @property
    def choices(self) -> int:
        return len(self.prompts) * self.params.n


class _StreamOptions(Schema):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class _Body(Schema):
    stream: bool = False
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)

    def completion(
        self, prompts: list[Any], sampling: dict[str, Any], *, echo: bool = False
    ) -> CompletionRequest:
        params = SamplingParams(**sampling)
        completion = CompletionRequest(
            prompts, params, self.stream, bool(self.stream_options.include_usage), echo
        )
        if completion.choices > MAX_CHOICES:
            raise OptionError(
                ("n" if params.n > 1 else "prompt",),
                f"n times the number of prompts is {completion.choices:,}; the limit is {MAX_CHOICES}",
            )
        return completion


class _CompletionBody(_Body):
    prompt: Any
    echo: bool = False
    logprobs: _Likeliest | None = None


class _ChatBody(_Body):
    messages: Any
    logprobs: bool = False
    top_logprobs: _Likeliest = 0
    max_completion_tokens: Count | None = None
    chat_template_kwargs: dict[str, Any] = {}


def read_completion(body: dict[str, Any], defaults: dict[str, Any]) -> CompletionRequest:
    """`defaults` are sampling keys, for what the body leaves out."""
    own, sampling = _split(body, _CompletionBody.model_fields)
    asked = _CompletionBody(**own)
    sampling |= {"logprobs": asked.logprobs, "prompt_logprobs": asked.logprobs if asked.echo else None}
    return asked.completion(_prompts(asked.prompt), defaults | sampling, echo=asked.echo)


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
    try:
        prompt = Rendered(template.render(asked.messages, asked.chat_template_kwargs))
    except InputError as error:
        raise OptionError(("messages",), str(error)) from None
    return asked.completion([prompt], {"max_tokens": None} | defaults | sampling)


def _split(body: dict[str, Any], own_keys: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The route's own keys, and the sampling keys. A null is as good as leaving the key out."""
    own, sampling = {}, {}
    for key, value in body.items():
        if value is None or key in _NO_EFFECT_ON_RESULT or value in _NEUTRAL.get(key, ()):
            continue
        if key in own_keys:
            own[key] = value
        elif key in SAMPLING_KEYS:
            sampling[key] = value
        elif key in _NEUTRAL:
            raise OptionError((key,), f"this parameter is not supported, and it is {shorten(value)}")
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
