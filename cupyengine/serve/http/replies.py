"""Turns deltas into OpenAI's objects, for a completion or a chat, whole or in chunks."""

import codecs
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.request import Request
from cupyengine.serve.http.bodies import CompletionRequest
from cupyengine.serve.http.request_handle import Delta
from cupyengine.serve.http.token_names import TokenNames

Json = dict[str, Any]

_IMPOSSIBLE = -9999.0  # JSON has no minus infinity


class Reply(ABC):
    """One for each request. It is given each choice's deltas in turn."""

    id_prefix: ClassVar[str]
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def __init__(self, completion: CompletionRequest, model: str, names: TokenNames) -> None:
        self.completion, self._names = completion, names
        self._likeliest = completion.params.logprobs or 0
        self._begun: set[int] = set()
        self._head = {
            "id": f"{self.id_prefix}-{uuid.uuid4().hex}",
            "object": self.chunk_object if completion.stream else self.whole_object,
            "created": int(time.time()),
            "model": model,
        }

    def whole(self, deltas: list[Delta], requests: list[Request]) -> Json:
        return self._head | {"choices": list(map(self._choice, deltas)), "usage": _usage(requests)}

    def chunk(self, delta: Delta) -> Json:
        usage = {"usage": None} if self.completion.include_usage else {}
        return self._head | {"choices": [self._choice(delta)]} | usage

    def usage_chunk(self, requests: list[Request]) -> Json:
        return self._head | {"choices": [], "usage": _usage(requests)}

    def _choice(self, delta: Delta) -> Json:
        first = delta.choice not in self._begun
        self._begun.add(delta.choice)
        return {"index": delta.choice, **self._content(delta, first), "finish_reason": delta.finish_reason}

    @abstractmethod
    def _content(self, delta: Delta, first: bool) -> Json: ...


class CompletionReply(Reply):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, completion: CompletionRequest, model: str, names: TokenNames) -> None:
        super().__init__(completion, model, names)
        self._offsets: dict[int, _Offsets] = {}

    def _content(self, delta: Delta, first: bool) -> Json:
        text, tokens, request = delta.text, delta.token_ids, delta.request
        scores: Sequence[TokenLogprobs | None] = delta.logprobs or []
        if first and self.completion.echo:
            prompt = np.asarray(request.prompt).tolist()
            text, tokens = (request.prompt_text or self._spell(prompt)) + text, prompt + tokens
            scores = [*(request.prompt_logprobs or []), *scores]
        if delta.logprobs is None:
            return {"text": text, "logprobs": None}
        offsets = self._offsets.setdefault(delta.choice, _Offsets())
        logprobs = {
            "tokens": [self._names[token][0] for token in tokens],
            "token_logprobs": [
                found and _finite(found, token) for token, found in zip(tokens, scores, strict=True)
            ],
            "top_logprobs": [self._by_name(found) if found else None for found in scores],
            "text_offset": [offsets.place(self._text_bytes(token)) for token in tokens],
        }
        return {"text": text, "logprobs": logprobs}

    def _by_name(self, found: TokenLogprobs) -> dict[str, float]:
        """Of two tokens with the same name, the likelier one stays."""
        named: dict[str, float] = {}
        for token in _ranked(found):
            named.setdefault(self._names[token][0], _finite(found, token))
        return named

    def _spell(self, tokens: list[int]) -> str:
        return self._names.tokenizer.continuation(tokens) if self._names.tokenizer else ""

    def _text_bytes(self, token: int) -> bytes:
        """A special token has a name, but adds nothing to the text."""
        return self._names[token][1] if self._spell([token]) else b""


class ChatReply(Reply):
    id_prefix = "chatcmpl"
    whole_object, chunk_object = "chat.completion", "chat.completion.chunk"

    def _content(self, delta: Delta, first: bool) -> Json:
        message = ({"role": "assistant"} if first else {}) | {"content": delta.text}
        scored = [
            self._scored(found, token)
            | {"top_logprobs": [self._scored(found, other) for other in _ranked(found)[: self._likeliest]]}
            for token, found in zip(delta.token_ids, delta.logprobs or [], strict=False)
        ]
        logprobs = None if delta.logprobs is None else {"content": scored}
        return {"delta" if self.completion.stream else "message": message, "logprobs": logprobs}

    def _scored(self, found: TokenLogprobs, token: int) -> Json:
        name, data = self._names[token]
        return {"token": name, "logprob": _finite(found, token), "bytes": list(data) or None}


class _Offsets:
    """Counts the whole characters that come before each token."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._characters = 0

    def place(self, data: bytes) -> int:
        before = self._characters
        self._characters += len(self._decoder.decode(data))
        return before


def _ranked(found: TokenLogprobs) -> list[int]:
    return sorted(found, key=lambda token: found[token].rank)


def _finite(found: TokenLogprobs, token: int) -> float:
    return max(_IMPOSSIBLE, found[token].logprob)


def _usage(requests: list[Request]) -> Json:
    prompt = sum(len(request.prompt) for request in requests)
    output = sum(len(seq.output) for request in requests for seq in request.sequences)
    cached = sum(request.num_cached_tokens or 0 for request in requests)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": output,
        "total_tokens": prompt + output,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
