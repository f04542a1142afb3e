"""Checks a prompt and its parameters, before any work starts on them."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray, int32
from cupyengine.engine.request import Request, Sequence
from cupyengine.errors import InputError, shorten, unknown
from cupyengine.ops.small.sampler import BIAS, MAX_BIASES, Sampler
from cupyengine.tokenizer.detokenizer import IncrementalDetokenizer
from cupyengine.tokenizer.tokenizer import Tokenizer
from cupyengine.variant import Limits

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
    """Owns nothing that changes. It knows the model's vocabulary and the engine's limits."""

    limits: Limits
    vocab_size: int
    seed: int
    tokenizer: Tokenizer | None = None
    eos_ids: frozenset[int] = frozenset()
    sampler: type[Sampler] | None = None

    def request(self, prompt: Any, params: SamplingParams, index: int) -> Request:
        """Raises InputError if the request cannot be served."""
        if not isinstance(params, SamplingParams):
            raise InputError(f"sampling parameters must be a SamplingParams, not {shorten(params)}")
        text, tokens = self._read(prompt)
        limits = self.limits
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
        stop_ids, own_stops = frozenset() if params.ignore_eos else self.eos_ids, self._stop_tokens(params)
        request = Request(
            index=index,
            prompt=tokens,
            prompt_text=text,
            params=params,
            max_tokens=min(params.max_tokens or room, room),
            stop_ids=stop_ids.union(own_stops) if own_stops else stop_ids,
            stop_reasons=own_stops,
            seed=f"{self.seed}#{index}" if params.seed is None else str(params.seed),
            unfinished=params.n,
            prompt_logprobs=None if params.prompt_logprobs is None else [None],
        )
        if params.min_tokens or params.logit_bias:
            request.biases = self._biases(request)
        request.sequences = [
            Sequence(request, sample, self._detokenizer(params)) for sample in range(params.n)
        ]
        return request

    def _stop_tokens(self, params: SamplingParams) -> dict[int, int | str]:
        """A stop string that is a special token counts as its id, since the text would never show it."""
        special = (
            self.tokenizer.special_ids
            if self.tokenizer and params.stop and params.skip_special_tokens
            else {}
        )
        stops: dict[int, int | str] = {special[stop]: stop for stop in params.stop if stop in special}
        return stops | {token: token for token in params.stop_token_ids}

    def _biases(self, request: Request) -> HostArray | None:
        """As in vLLM, `min_tokens` holds back the end-of-sequence tokens even with `ignore_eos`."""
        params, given = request.params, request.params.logit_bias or {}
        asked = "logit_bias" if given else "min_tokens"
        if self.sampler and "logit_bias" not in self.sampler.features:
            raise InputError(
                f"sampler {self.sampler.name!r} cannot apply {asked}: "
                "it does not declare 'logit_bias' in its `features`"
            )
        self._check_ids(given, "logit_bias")
        stops = self.eos_ids | request.stop_ids if params.min_tokens else ()
        banned = {token for token in stops if 0 <= token < self.vocab_size}
        if len(tokens := sorted(banned | given.keys())) > MAX_BIASES or len(banned) == self.vocab_size:
            raise InputError(f"{asked} is set with too many stop tokens: {len(banned):,}")
        until = len(request.prompt) + min(params.min_tokens, request.max_tokens)
        entries = [(token, given.get(token, 0), until if token in banned else 0) for token in tokens]
        return np.array(entries, BIAS) if entries else None

    def _detokenizer(self, params: SamplingParams) -> IncrementalDetokenizer | None:
        if self.tokenizer is None:
            return None
        return IncrementalDetokenizer(
            self.tokenizer,
            params.stop,
            special_tokens=not params.skip_special_tokens,
            keep_stop=params.include_stop_str_in_output,
            min_tokens=params.min_tokens,
        )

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
        longest = self.limits.max_model_len
        if len(text) > (most := min(_CHARACTERS_PER_TOKEN * longest, MAX_PROMPT_CHARACTERS)):
            raise InputError(
                f"the prompt has {len(text):,} characters; max_model_len {longest:,} allows {most:,}"
            )
        return self._ids(self.tokenizer.encode(text, special_tokens=special_tokens))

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
