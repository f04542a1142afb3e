"""Needle in a haystack: can the model repeat a number that lies at some depth of a long text?"""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cupyengine.engine.build import Loaded
from cupyengine.errors import InputError
from cupyengine.lab.evaluate.forcing import forced_logits
from cupyengine.lab.evaluate.texts import Encoder
from cupyengine.runs.eval_config import NeedleConfig

FILLER = "The river runs to the sea. The road runs to the town. Rain falls on both, and then it stops. "
NEEDLE = "\nThe secret number is {0}. Remember that {0} is the secret number.\n"
QUESTION = "\nWhat is the secret number? The secret number is"


@dataclass(frozen=True)
class NeedleTrial:
    """The haystack with its needle is the prompt. The question and the answer go through decode steps."""

    tokens: list[int]
    question_at: int
    answer_at: int

    def passed(self, loaded: Loaded) -> bool:
        """Whether greedy decoding gives the answer: so it does if each of its tokens is the likeliest."""
        scheduler, prefill = loaded.engine.scheduler, self.question_at
        if scheduler.dropper and scheduler.dropper.policy.by_score:
            prefill -= scheduler.limits.block_size  # it drops nothing until decoding has filled a block
        logits = forced_logits(loaded, self.tokens, prefill, self.answer_at)
        return [int(row.argmax()) for row in logits] == self.tokens[self.answer_at :]


class NeedleTest:
    """Owns the haystack. Every run with the same seed gets the same needles."""

    def __init__(self, config: NeedleConfig, encoder: Encoder, text: str | None, seed: int) -> None:
        longest = max(config.lengths)
        if longest > encoder.longest:
            raise InputError(f"a length of {longest:,} tokens is more than the model allows: {encoder.limit}")
        self._config, self._tokenizer, self._seed = config, encoder.tokenizer, seed
        self._haystack = encoder.first(text or FILLER * (longest // 16 + 1), longest)
        if len(self._haystack) < longest:
            raise InputError(f"the text has {len(self._haystack):,} tokens, too few for {longest:,}")
        self._cells = list(itertools.product(config.lengths, config.depths))
        self.size = len(self._cells) * config.trials
        for length, depth in self._cells:  # a length that is too short is found before a model loads
            self.trial(length, depth, 0)

    def trial(self, length: int, depth: float, number: int) -> NeedleTrial:
        secret = random.Random(f"{self._seed}/{length}/{depth}/{number}").randrange(10_000, 100_000)
        needle, question, answered = (
            self._tokenizer.encode(text, special_tokens=False)
            for text in (NEEDLE.format(secret), QUESTION, f"{QUESTION} {secret}")
        )
        room = length - len(needle) - len(answered)
        if room < 1:
            taken = f"the needle, the question and the answer take {length - room}"
            raise InputError(f"a length of {length} tokens leaves no room for a haystack: {taken}")
        at = max(round(depth * room), 1)  # the first token may be the model's mark for the start of a text
        prompt = [*self._haystack[:at], *needle, *self._haystack[at:room]]
        return NeedleTrial(prompt + answered, len(prompt), len(prompt) + _common(question, answered))

    def run(self, loaded: Loaded, advance: Callable[[int], None]) -> list[dict[str, Any]]:
        """For each length and depth, the share of trials in which the number was found."""
        cells, trials = [], self._config.trials
        for length, depth in self._cells:
            found = 0
            for number in range(trials):
                found += self.trial(length, depth, number).passed(loaded)
                advance(1)
            cells.append({"length": length, "depth": float(depth), "found": found / trials})
        return cells


def _common(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of their common prefix."""
    return next((at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), len(first))
