from collections.abc import Iterable

import numpy as np

from cupyengine.plugin import Drafter, Limits, Seq, Variant, hookimpl


class Ngram(Drafter):
    """Prompt lookup: finds the sequence's last few tokens earlier in it, and proposes what followed there."""

    name = "ngram"

    def __init__(
        self,
        limits: Limits,
        vocab_size: int,
        *,
        prompt_lookup_max: int | None = None,
        prompt_lookup_min: int | None = None,
    ) -> None:
        super().__init__(limits, vocab_size)
        for key, value in (
            ("prompt_lookup_max", prompt_lookup_max),
            ("prompt_lookup_min", prompt_lookup_min),
        ):
            if value is not None and (type(value) is not int or not 1 <= value <= 1024):
                raise ValueError(f"{key} must be from 1 to 1,024, not {value!r}")
        self.longest = prompt_lookup_max or max(prompt_lookup_min or 0, 4)
        self.shortest = prompt_lookup_min or min(self.longest, 2)
        if self.shortest > self.longest:
            raise ValueError(
                f"prompt_lookup_min, {self.shortest}, is above prompt_lookup_max, {self.longest}"
            )

    def propose(self, seq: Seq, most: int) -> Iterable[int]:
        tokens = seq.tokens
        text, width = tokens.tobytes(), tokens.itemsize
        follows, before = 0, len(text) - width
        # The longest match wins, and of those the latest. It ends no later than a shorter one does.
        for length in range(self.shortest, min(self.longest, len(tokens) - 1) + 1):
            ending = text[-length * width :]
            while (at := text.rfind(ending, 0, before)) > 0 and at % width:  # it starts inside a token
                before = at + len(ending) - 1
            if at < 0:
                break
            follows = before = at + len(ending)
        # A match near the end has few tokens after it. The text is then in a loop, which goes round again.
        return np.resize(tokens[follows // width :][:most], most) if follows else ()


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Ngram]
