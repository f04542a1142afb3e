"""Speculative decoding: a drafter guesses the next few tokens, and one step verifies them all.

The drafts are extra rows of their sequence, and a token is sampled after each row. The sampler's noise
depends only on the position, so each such token is the one that plain decoding would draw there, provided
that the drafts before it were right. Those tokens are kept, and the rows after the first miss are dropped.
"""

import itertools
import operator
from dataclasses import replace
from typing import Any

import numpy as np

from cupyengine.cache.drafter import Drafter
from cupyengine.device import HostArray
from cupyengine.engine.engine import Engine
from cupyengine.engine.progress import State
from cupyengine.engine.request import Request, Sequence
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.step import Step
from cupyengine.errors import InputError, shorten
from cupyengine.models.speculation import MOST_DRAFTS


class ReadOnlySeq:
    """What a drafter sees of a sequence. The next step is uploaded from its tokens, and cached under them."""

    def __init__(self, seq: Sequence) -> None:
        self._seq = seq
        self.id, self.prompt_len, self.max_tokens = seq.id, seq.prompt_len, seq.max_tokens
        self.num_computed, self.priority = seq.num_computed, seq.priority

    @property
    def tokens(self) -> HostArray:
        view = self._seq.tokens
        view.flags.writeable = False
        return view


class SpeculativeEngine(Engine):
    """Owns the drafter, and the drafts of a step. Steps do not overlap: a draft follows the latest token."""

    def __init__(self, *parts: Any, drafter: Drafter, drafts_per_seq: int) -> None:
        super().__init__(*parts, overlap=False)
        self._drafter, self._drafts_per_seq = drafter, drafts_per_seq
        self._drafts: dict[Sequence, list[int]] = {}
        self._to_forget: list[Sequence] = []

    def step(self) -> list[Request]:
        """The drafter is called only before and after the step, so one that raises leaves none half made."""
        self._propose()
        ended = super().step()
        self._drafts = {}
        while self._to_forget:
            self._drafter.forget(ReadOnlySeq(self._to_forget.pop()))
        return ended

    def _propose(self) -> None:
        """Asks for the drafts of each decoding sequence, oldest first."""
        self._drafts, left = {}, MOST_DRAFTS
        for seq in self.scheduler.running:
            if seq.state is State.RUNNING and seq.num_computed == len(seq) - 1:
                room = int(self.scheduler.progress.limit_len[seq.seat]) - len(seq)
                most = min(self._drafts_per_seq, left, room)
                if most > 0 and (drafts := self._ask(seq, most)):
                    self._drafts[seq] = drafts
                    left -= len(drafts)

    def _launch(self, step: Step) -> Launched:
        """Drafts take only what the step has left of the token budget and of the pool."""
        budget = self.scheduler.limits.max_num_batched_tokens - int(step.counts.sum())
        counts = np.zeros(len(step.seqs), np.int64)
        for row, seq in enumerate(step.seqs):
            if drafts := self._drafts.get(seq, [])[:budget]:
                counts[row] = count = self.scheduler.extend(step, row, len(drafts))
                seq.put_drafts(drafts[:count])
                budget -= count
        if counts.any():
            step.add_drafts(counts)
            self.stats.draft_tokens += int(counts.sum())
        return super()._launch(step)

    def _retire(self, step: Step, launched: Launched) -> None:
        """Retires each kept token as a row of its own, so stops, text and caching go as in plain decoding."""
        if step.drafts is None:
            super()._retire(step, launched)
            return
        tokens, (owners, ends) = launched.tokens(), step.sampled_rows()
        kept: list[int] = []  # of the sampler's rows
        sampled, first = tokens[: len(owners)].tolist(), 0
        for seq, count in zip(step.seqs, step.drafts.tolist(), strict=True):
            accepted = 0
            while accepted < count and sampled[first + accepted] == self._drafts[seq][accepted]:
                accepted += 1
            if count:
                step.progress.accept(seq.seat, len(seq), accepted)
            kept += range(first, first + accepted + 1)
            first += count + 1

        rows, scores = owners[kept], launched.scores() if launched.scores else None
        step = replace(
            step,
            seqs=[step.seqs[row] for row in rows.tolist()],
            seats=step.seats[rows],
            counts=(step.counts - step.drafts)[rows],
            ends=ends[kept],
            samples=step.samples[rows],
        )
        launched = Launched(lambda: tokens[kept])
        if scores:
            launched.scores = lambda: lambda row, token, wanted: scores(kept[row], token, wanted)
        lengths = {seq: len(seq) for seq in step.seqs}
        super()._retire(step, launched)
        # Drafts past a stop do not count.
        self.stats.accepted_draft_tokens += sum(
            max(len(seq) - before - 1, 0) for seq, before in lengths.items()
        )

    def _finish(self, seq: Sequence, reason: str) -> None:
        super()._finish(seq, reason)
        self._to_forget.append(seq)

    def _ask(self, seq: Sequence, most: int) -> list[int]:
        """The drafter's answer, checked: a token past the vocabulary would be read out of bounds."""

        def fault(problem: str) -> InputError:
            return InputError(f"drafter variant {self._drafter.name!r}: propose(seq, {most}) {problem}")

        answer, vocab_size = self._drafter.propose(ReadOnlySeq(seq), most), self.input_processor.vocab_size
        try:
            given = iter(answer)
        except TypeError:
            raise fault(f"must return a list of token ids, not {shorten(answer)}") from None
        drafts = list(itertools.islice(given, most + 1))
        if len(drafts) > most:
            raise fault(f"returned more than {most} tokens")
        for token in drafts:
            if (
                isinstance(token, bool)
                or not isinstance(token, int | np.integer)
                or not 0 <= token < vocab_size
            ):
                shown = shorten(token.item() if isinstance(token, np.generic) else token)
                raise fault(f"returned {shown}, which is no token id from 0 to {vocab_size - 1:,}")
        return list(map(operator.index, drafts))
