"""The offline API. Names and meanings follow vLLM's."""

import copy
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cupyengine.config.generation_config import describe
from cupyengine.config.options import Options
from cupyengine.config.sampling_params import BeamSearchParams, SamplingParams
from cupyengine.config.vllm_keywords import CALLS, require_neutral
from cupyengine.engine.beam_search import BeamSearchOutput, beam_sampling, search_all
from cupyengine.engine.build import load
from cupyengine.engine.input_processor import Rendered
from cupyengine.engine.interrupts import deferred_interrupts
from cupyengine.engine.outputs import RequestOutput
from cupyengine.engine.request import Request
from cupyengine.engine.results import ResultBuilder
from cupyengine.errors import InputError, shorten
from cupyengine.io.progress import progress_bar
from cupyengine.tokenizer.messages import Message, conversations
from cupyengine.tokenizer.public import PublicTokenizer

Prompt = str | Sequence[int] | Mapping[str, Any]
Sampling = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """A model with its cache. The keywords are a config's engine options. Deleting it frees its memory."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._loaded = load(Options(model=os.fspath(model), **options))
        self._engine = self._loaded.engine
        if defaults := self._loaded.sampling_defaults:
            logging.getLogger("cupyengine").warning(
                "A call with no SamplingParams takes %s from the model's generation_config.json.",
                describe(defaults),
            )

    def generate(
        self,
        prompts: Prompt | Sequence[Prompt],
        sampling_params: Sampling = None,
        *,
        use_tqdm: bool = True,
        priority: Sequence[int] | None = None,
        **others: Any,
    ) -> list[RequestOutput]:
        """One result per prompt, in order. If any cannot be served, raises ValueError before work starts."""
        _require_no_effect("generate", others)
        return self._complete(self._prepare(_listed(prompts), sampling_params, priority), use_tqdm)

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Sampling = None,
        *,
        use_tqdm: bool = True,
        chat_template: str | None = None,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> list[RequestOutput]:
        """The assistant's next turn in one conversation, or in each of a list of them."""
        _require_no_effect("chat", others)
        template = self._loaded.chat_template.replaced_by(chat_template)
        variables = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
            "tools": tools,
            **(chat_template_kwargs or {}),
        }
        prompts = [Rendered(template.render(each, variables)) for each in conversations(messages)]
        return self._complete(self._prepare(prompts, sampling_params), use_tqdm)

    def beam_search(
        self, prompts: Prompt | Sequence[Prompt], params: BeamSearchParams, *, use_tqdm: bool = False
    ) -> list[BeamSearchOutput]:
        """The `beam_width` likeliest continuations that the search finds for each prompt."""
        if not isinstance(params, BeamSearchParams):
            raise InputError(f"beam search takes a BeamSearchParams, not {shorten(params)}")
        requests = self._prepare(_listed(prompts), beam_sampling(params))
        with self._working(requests, use_tqdm) as advance:
            return search_all(self._engine, requests, params, advance)

    def stats(self) -> dict[str, Any]:
        """The resolved options, and the figures of all the work so far."""
        return copy.deepcopy(self._engine.stats.as_dict())

    def get_tokenizer(self) -> PublicTokenizer:
        if (tokenizer := self._engine.input_processor.tokenizer) is None:
            raise InputError("the model has no tokenizer.json")
        return PublicTokenizer(tokenizer, self._loaded.chat_template)

    def get_default_sampling_params(self) -> SamplingParams:
        """What a call with none uses. The caller may change it."""
        return SamplingParams(**self._loaded.sampling_defaults)

    def _prepare(
        self, prompts: Sequence[Any], sampling: Sampling, priorities: Sequence[int] | None = None
    ) -> list[Request]:
        sampling = self.get_default_sampling_params() if sampling is None else sampling
        each: Sequence[Any] = sampling if isinstance(sampling, list | tuple) else [sampling] * len(prompts)
        if len(each) != len(prompts):
            raise InputError(f"got {len(each)} SamplingParams for {len(prompts)} prompts")
        priorities = [0] * len(prompts) if priorities is None else priorities
        if not isinstance(priorities, list | tuple) or len(priorities) != len(prompts):
            raise InputError(f"priority must be a list of {len(prompts)} integers, not {shorten(priorities)}")
        requests = []
        for index, (prompt, params, priority) in enumerate(zip(prompts, each, priorities, strict=True)):
            try:
                requests.append(self._engine.prepare(prompt, params, priority=priority))
            except InputError as error:
                raise InputError(f"prompt {index}: {error}" if len(prompts) > 1 else str(error)) from None
        return requests

    def _complete(self, requests: list[Request], show_progress: bool) -> list[RequestOutput]:
        engine = self._engine
        with self._working(requests, show_progress) as advance:
            for request in requests:
                engine.submit(request)
            while engine.busy:
                advance(len(engine.step()))
        return list(map(ResultBuilder(engine.input_processor.tokenizer, engine.clock()).build, requests))

    @contextmanager
    def _working(self, requests: list[Request], show_progress: bool) -> Iterator[Callable[[int], None]]:
        """Yields what to call after each step, with the number of requests that it ended."""
        with deferred_interrupts() as allow, progress_bar(len(requests), show=show_progress) as advance:

            def after_step(ended: int) -> None:
                advance(ended)
                allow()

            try:
                yield after_step
            finally:  # after Ctrl-C or a failure, the engine is left empty and usable
                for request in requests:
                    self._engine.abort(request)
        for index, request in enumerate(requests):
            if request.error:
                raise InputError(f"prompt {index}: {request.error}")


def _require_no_effect(method: str, keywords: dict[str, Any]) -> None:
    for key, value in keywords.items():
        if key not in CALLS:
            raise TypeError(f"LLM.{method}() got an unexpected keyword argument {key!r}")
        require_neutral(key, value, CALLS)


def _listed(prompts: Any) -> Sequence[Any]:
    if isinstance(prompts, str | bytes | Mapping) or not hasattr(prompts, "__iter__"):
        return [prompts]
    items = list(prompts)
    return [items] if items and isinstance(items[0], int | np.integer) else items
