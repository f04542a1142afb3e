"""Checks a prompt and its parameters, before any work starts on them."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray, int32
from cupyengine.engine.request import Request, Sequence
from cupyengine.errors import InputError, shorten, unknown
from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer
from cupyengine.tokenizer.tokenizer import Tokenizer

MAX_PROMPT_CHARACTERS = 2**22
_CHARACTERS_PER_TOKEN = 128  # more than any vocabulary reaches on average


@dataclass(frozen=True)
class Rendered:
    """A prompt from a chat template, which has put in the special tokens already."""

    text: str


class LazyTokens:
    """Token ids that are trusted, and are made only at admission. A whole trace's would take gigabytes."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __array__(self, dtype: Any = None, copy: Any = None) -> HostArray:
        raise NotImplementedError


@dataclass(frozen=True)
class InputProcessor:
    allocator: Allocator
    vocab_size: int
    seed: int
    tokenizer: Tokenizer | None = None
    eos_ids: frozenset[int] = frozenset()

    def request(self, prompt: Any, params: SamplingParams, index: int) -> Request:
        """Raises InputError if the request cannot be served."""
        if not isinstance(params, SamplingParams):
            raise InputError(f"sampling parameters must be a SamplingParams, not {shorten(params)}")
        text, tokens = self._read(prompt)
        limits = self.allocator.limits
        if not len(tokens):
            raise InputError("the prompt is empty")
        if len(tokens) >= limits.max_model_len:
            raise InputError(
                f"the prompt has {len(tokens):,} tokens, which leaves no room for output "
                f"within max_model_len {limits.max_model_len:,}"
            )
        if params.stop and self.tokenizer is None:
            raise InputError("stop strings need a tokenizer.json, and the model has none")
        self._check_ids(params.stop_token_ids, "stop_token_ids")

        room = limits.max_model_len - len(tokens)
        stop_ids = frozenset() if params.ignore_eos else self.eos_ids
        request = Request(
            index=index,
            prompt=tokens,
            prompt_text=text,
            params=params,
            max_tokens=min(params.max_tokens or room, room),
            stop_ids=stop_ids.union(params.stop_token_ids) if params.stop_token_ids else stop_ids,
            seed=f"{self.seed}#{index}" if params.seed is None else str(params.seed),
            unfinished=params.n,
            prompt_logprobs=None if params.prompt_logprobs is None else [None],
        )
        for sample in range(params.n):
            stream = IncrementalDetokenizer(self.tokenizer, params.stop) if self.tokenizer else None
            request.sequences.append(Sequence(request, sample, stream))
        if not self.allocator.can_ever_fit(request.sequences[0]):
            raise InputError(
                f"{len(tokens):,} prompt tokens and up to {request.max_tokens:,} of output can never fit in "
                f"{limits.num_blocks:,} blocks of {limits.block_size} with the {self.allocator.name} "
                "allocator; raise num_blocks, or lower max_tokens or max_model_len"
            )
        return request

    def _read(self, prompt: Any) -> tuple[str | None, Sized]:
        if isinstance(prompt, Mapping):
            if wrong := [key for key in prompt if key not in ("prompt", "prompt_token_ids")]:
                raise InputError(unknown("prompt key", wrong[0], ("prompt", "prompt_token_ids")))
            if "prompt_token_ids" in prompt:
                return prompt.get("prompt"), self._ids(prompt["prompt_token_ids"])
            prompt = prompt.get("prompt")
        if isinstance(prompt, LazyTokens):
            return None, prompt
        if isinstance(prompt, str):
            return prompt, self._encode(prompt, special_tokens=True)
        if isinstance(prompt, Rendered):
            return prompt.text, self._encode(prompt.text, special_tokens=False)
        return None, self._ids(prompt)

    def _encode(self, text: str, *, special_tokens: bool) -> HostArray:
        if self.tokenizer is None:
            raise InputError("the model has no tokenizer.json, so prompts must be token ids")
        longest = self.allocator.limits.max_model_len
        if len(text) > (most := min(_CHARACTERS_PER_TOKEN * longest, MAX_PROMPT_CHARACTERS)):
            raise InputError(
                f"the prompt has {len(text):,} characters; max_model_len {longest:,} allows {most:,}"
            )
        return self._ids(self.tokenizer.encode(text, special_tokens=special_tokens) if text else [])

    def _ids(self, ids: Any) -> HostArray:
        ids = ids.tolist() if isinstance(ids, np.ndarray) else ids
        if not isinstance(ids, list | tuple) or not all(
            kind is not bool and issubclass(kind, int | np.integer) for kind in set(map(type, ids))
        ):
            raise InputError(f"a prompt must be text or a list of token ids, not {shorten(ids)}")
        self._check_ids(ids, "the prompt")
        return np.array(ids, int32)

    def _check_ids(self, ids: Any, where: str) -> None:
        for token in (min(ids), max(ids)) if ids else ():
            if not 0 <= token < self.vocab_size:
                raise InputError(
                    f"{where} has the token id {token}, outside the vocabulary of {self.vocab_size:,}"
                )
