"""Turns deltas into OpenAI's objects, for a completion or a chat, whole or in chunks."""

import itertools
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.request import Request
from cupyengine.serve.http.bodies import CompletionRequest
from cupyengine.serve.http.request_handle import Delta
from cupyengine.serve.http.token_names import OutputOffsets, TokenNames, prompt_offsets
from cupyengine.serve.http.writing import Lazy

Json = dict[str, Any]

_IMPOSSIBLE = -9999.0  # JSON has no minus infinity


class Reply(ABC):
    """
    Owns what one request has been told so far. It is given each choice's deltas in turn. What can be large
    is Lazy, and must be sent before the next object is asked for.
    """

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, completion: CompletionRequest, model: str, names: TokenNames) -> None:
        self.completion, self._names = completion, names
        self._likeliest = completion.params.logprobs or 0
        self._begun: set[int] = set()
        self._output_tokens = 0
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "object": self.chunk_object if completion.stream else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, deltas: list[Delta], requests: list[Request]) -> Json:
        self._output_tokens = sum(len(delta.token_ids) for delta in deltas)
        return Lazy(self._head, choices=map(self._choice, deltas), usage=self._usage(requests))

    def chunks(self, deltas: list[Delta], requests: list[Request]) -> Iterator[Json]:
        for delta in deltas:
            if delta.choice not in self._begun and (opening := self._opening()):
                yield self._chunk({"index": delta.choice, **opening, "finish_reason": None}, requests)
            self._output_tokens += len(delta.token_ids)
            yield self._chunk(self._choice(delta), requests)

    def usage_chunk(self, requests: list[Request]) -> Json:
        return self._head | {"choices": [], "usage": self._usage(requests)}

    def _chunk(self, choice: Json, requests: list[Request]) -> Json:
        chunk: Json = self._head | {"choices": [choice]}
        if self.completion.include_usage:
            chunk["usage"] = self._usage(requests) if self.completion.continuous_usage else None
        return Lazy(chunk, choices=iter([choice])) if isinstance(choice, Lazy) else chunk

    def _choice(self, delta: Delta) -> Json:
        first = delta.choice not in self._begun
        self._begun.add(delta.choice)
        choice = {"index": delta.choice, **self._content(delta, first)}
        choice |= {"finish_reason": delta.finish_reason, "stop_reason": delta.stop_reason}
        return choice if delta.logprobs is None else Lazy(choice)

    def _usage(self, requests: list[Request]) -> Json:
        prompt = sum(len(request.prompt) for request in requests)
        cached = sum(request.num_cached_tokens or 0 for request in requests)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": self._output_tokens,
            "total_tokens": prompt + self._output_tokens,
            "prompt_tokens_details": {"cached_tokens": cached},
        }

    def _opening(self) -> Json | None:
        """What a streamed choice says before its first token."""
        return None

    @abstractmethod
    def _content(self, delta: Delta, first: bool) -> Json: ...


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, completion: CompletionRequest, model: str, names: TokenNames) -> None:
        super().__init__(completion, model, names)
        self._offsets: dict[int, OutputOffsets] = {}
        self._text_lengths = [0] * completion.choices
        self._echoes: dict[Request, tuple[str, list[int]]] = {}

    def _content(self, delta: Delta, first: bool) -> Json:
        echoing = first and self.completion.echo
        echo, prompt = self._echo(delta.request) if echoing else ("", [])
        text, tokens = echo + delta.text, prompt + delta.token_ids
        if delta.logprobs is None:
            return {"text": text, "logprobs": None}
        echoed_scores = delta.request.prompt_logprobs if echoing else None
        scores = [*(echoed_scores or ()), *delta.logprobs]
        if first:
            special_tokens = not self.completion.params.skip_special_tokens
            self._offsets[delta.choice] = OutputOffsets(self._names, len(echo), special_tokens)
        self._text_lengths[delta.choice] += len(text)
        offsets: Iterable[int] = map(self._offsets[delta.choice].place, delta.token_ids)
        if delta.finish_reason:  # the tokens of a stop string are not in the text
            offsets = map(min, offsets, itertools.repeat(self._text_lengths[delta.choice]))
        logprobs = Lazy(
            tokens=(self._names[token][0] for token in tokens),
            token_logprobs=(
                found and _finite(found, token) for token, found in zip(tokens, scores, strict=True)
            ),
            top_logprobs=(self._by_name(found) if found else None for found in scores),
            text_offset=itertools.chain(prompt_offsets(echo, prompt, self._names) if prompt else (), offsets),
        )
        return {"text": text, "logprobs": logprobs}

    def _echo(self, request: Request) -> tuple[str, list[int]]:
        """The prompt's text and its tokens."""
        if request not in self._echoes:
            tokenizer = self._names.tokenizer
            text, tokens = request.prompt_text, np.asarray(request.prompt).tolist()
            if text is None and tokenizer:
                text = tokenizer.continuation(tokens, special_tokens=not request.params.skip_special_tokens)
            self._echoes[request] = text or "", tokens
        return self._echoes[request]

    def _by_name(self, found: TokenLogprobs) -> dict[str, float]:
        """Of two tokens with the same name, the likelier one stays."""
        named: dict[str, float] = {}
        for token in _ranked(found):
            named.setdefault(self._names[token][0], _finite(found, token))
        return named


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def _opening(self) -> Json | None:
        """The stream helper of OpenAI's client reads the first chunk of each further choice twice."""
        opening = {"delta": {"role": "assistant", "content": ""}, "logprobs": None}
        return opening if self.completion.choices > 1 else None

    def _content(self, delta: Delta, first: bool) -> Json:
        scored = (
            self._scored(found, token)
            | {"top_logprobs": [self._scored(found, other) for other in _ranked(found)[: self._likeliest]]}
            for token, found in zip(delta.token_ids, delta.logprobs or [], strict=False)
        )
        logprobs = None if delta.logprobs is None else Lazy(content=scored)
        stream = self.completion.stream
        role = {"role": "assistant"} if first and not (stream and self._opening()) else {}
        return {"delta" if stream else "message": role | {"content": delta.text}, "logprobs": logprobs}

    def _scored(self, found: TokenLogprobs, token: int) -> Json:
        name, data = self._names[token]
        return {"token": name, "logprob": _finite(found, token), "bytes": list(data) or None}


def _ranked(found: TokenLogprobs) -> list[int]:
    return sorted(found, key=lambda token: found[token].rank)


def _finite(found: TokenLogprobs, token: int) -> float:
    return max(_IMPOSSIBLE, found[token].logprob)
