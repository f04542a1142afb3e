"""The offline API. Names and meanings follow vLLM's."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cupyengine.config.options import Options
from cupyengine.config.sampling_params import BeamSearchParams, SamplingParams
from cupyengine.engine.beam_search import BeamSearchOutput, beam_sampling, search_all
from cupyengine.engine.build import load
from cupyengine.engine.input_processor import Rendered
from cupyengine.engine.interrupts import deferred_interrupts
from cupyengine.engine.outputs import RequestOutput
from cupyengine.engine.request import Request
from cupyengine.errors import InputError, shorten
from cupyengine.io.progress import progress_bar
from cupyengine.tokenizer.messages import Message

Prompt = str | Sequence[int] | Mapping[str, Any]
Sampling = SamplingParams | Sequence[SamplingParams] | None


class LLM:
    """A model with its cache. The keywords are a config's engine options. Deleting it frees its memory."""

    def __init__(self, model: str | os.PathLike[str], **options: Any) -> None:
        self._loaded = load(Options(model=os.fspath(model), **options))
        self._engine = self._loaded.engine

    def generate(
        self, prompts: Prompt | Sequence[Prompt], sampling_params: Sampling = None, *, use_tqdm: bool = True
    ) -> list[RequestOutput]:
        """One result per prompt, in order. If any cannot be served, raises ValueError before work starts."""
        return self._complete(self._prepare(_listed(prompts), sampling_params), use_tqdm)

    def chat(
        self,
        messages: Sequence[Message] | Sequence[Sequence[Message]],
        sampling_params: Sampling = None,
        *,
        use_tqdm: bool = True,
        chat_template_kwargs: Mapping[str, Any] | None = None,
    ) -> list[RequestOutput]:
        """The assistant's next turn in one conversation, or in each of a list of them."""
        many = isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple)
        conversations: Any = messages if many else [messages]
        render = self._loaded.chat_template.render
        prompts = [Rendered(render(conversation, chat_template_kwargs)) for conversation in conversations]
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

    def _prepare(self, prompts: Sequence[Any], sampling: Sampling) -> list[Request]:
        if not isinstance(sampling, list | tuple):
            each: Sequence[Any] = [SamplingParams() if sampling is None else sampling] * len(prompts)
        elif len(each := sampling) != len(prompts):
            raise InputError(f"got {len(each)} SamplingParams for {len(prompts)} prompts")
        requests = []
        for index, (prompt, params) in enumerate(zip(prompts, each, strict=True)):
            try:
                requests.append(self._engine.prepare(prompt, params))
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
        return [request.output() for request in requests]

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


def _listed(prompts: Any) -> Sequence[Any]:
    if isinstance(prompts, str | bytes | Mapping) or not hasattr(prompts, "__iter__"):
        return [prompts]
    items = list(prompts)
    return [items] if items and isinstance(items[0], int | np.integer) else items
