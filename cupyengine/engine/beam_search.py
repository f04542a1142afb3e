"""Beam search. Beams pause after each token; the best continuations fork, and the other beams are freed."""

import heapq
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cupyengine.config.sampling_params import BeamSearchParams, SamplingParams
from cupyengine.engine.engine import Engine
from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.progress import State
from cupyengine.engine.request import Request, Sequence


@dataclass(slots=True)
class BeamSearchSequence:
    tokens: list[int]
    """The prompt and then the output, as in vLLM. So is `text`."""
    text: str
    cum_logprob: float
    logprobs: list[TokenLogprobs]
    finish_reason: str


@dataclass(slots=True)
class BeamSearchOutput:
    sequences: list[BeamSearchSequence]
    """The best first."""


def beam_sampling(params: BeamSearchParams) -> SamplingParams:
    """What a beam asks of the engine: twice the width in candidates, as some of them may end."""
    return SamplingParams(
        temperature=0, max_tokens=params.max_tokens, logprobs=2 * params.beam_width, ignore_eos=True
    )


class Search:
    """Owns one prompt's search and its best results. The request's sequences are the live beams."""

    def __init__(self, engine: Engine, request: Request, params: BeamSearchParams) -> None:
        self.request = request
        self.done = False
        self._engine, self._params = engine, params
        self._eos_ids = frozenset() if params.ignore_eos else engine.input_processor.eos_ids
        self._prompt: list[int] = np.asarray(request.prompt).tolist()
        self._length = 1  # of a beam's output, once it has paused
        self._totals = [0.0]  # by beam, without that last token
        self._best: list[BeamSearchSequence] = []
        request.sequences[0].stepwise, request.sequences[0].text = True, None

    @property
    def all_paused(self) -> bool:
        """A beam that has reached `max_tokens` has finished instead."""
        return all(beam.state in (State.PAUSED, State.FINISHED) for beam in self.request.sequences)

    def advance(self) -> None:
        """Once every beam has paused."""
        candidates = []
        for beam, before in zip(self.request.sequences, self._totals, strict=True):
            assert beam.logprobs is not None
            for token, entry in beam.logprobs[-1].items():
                if token in self._eos_ids:
                    self._offer(beam, token, before + entry.logprob, "stop")
                else:
                    candidates.append((beam, token, before + entry.logprob))
        chosen = heapq.nlargest(self._params.beam_width, candidates, key=lambda candidate: candidate[2])
        self.done = self._length == self.request.max_tokens or not chosen
        if self.done:
            for beam, token, total in chosen:
                self._offer(beam, token, total, "length")
            self._engine.abort(self.request)
        else:
            self._continue([(beam, token) for beam, token, _ in chosen])
            self._totals = [total for _, _, total in chosen]

    def output(self) -> BeamSearchOutput:
        if tokenizer := self._engine.input_processor.tokenizer:
            prompt = self.request.prompt_text or tokenizer.continuation(self._prompt)
            for found in self._best:
                found.text = prompt + tokenizer.continuation(found.tokens[len(self._prompt) :])
        return BeamSearchOutput(self._best)

    def _continue(self, chosen: list[tuple[Sequence, int]]) -> None:
        """A beam's best continuation stays in its seat and its blocks, and any others fork from it."""
        scheduler, request, parents = self._engine.scheduler, self.request, dict(chosen)
        for beam in request.sequences:
            if beam not in parents:
                scheduler.finish(beam)
        beams: list[Sequence] = []
        for parent, token in chosen:
            if parent in beams:
                beam = Sequence(request, len(beams))
                beam.output, beam.logprobs = [*parent.output[:-1], token], list(parent.logprobs or ())
                beam.stepwise = True
                scheduler.fork(parent, beam)
            else:
                (beam := parent).replace_last(token)
                scheduler.resume(beam)
            beams.append(beam)
        request.sequences, request.unfinished = beams, len(beams)
        self._length += 1

    def _offer(self, beam: Sequence, token: int, total: float, reason: str) -> None:
        tokens = [*self._prompt, *beam.output[:-1], token]
        self._best.append(BeamSearchSequence(tokens, "", total, list(beam.logprobs or ()), reason))
        self._best = heapq.nlargest(self._params.beam_width, self._best, key=self._score)

    def _score(self, found: BeamSearchSequence) -> float:
        length = len(found.tokens) - (found.finish_reason == "stop")
        return float(found.cum_logprob / length**self._params.length_penalty)


def search_all(
    engine: Engine, requests: list[Request], params: BeamSearchParams, on_end: Callable[[int], None]
) -> list[BeamSearchOutput]:
    """Runs as many searches at once as have seats for all their beams. Stops at a request that fails."""
    scheduler, searches = engine.scheduler, [Search(engine, request, params) for request in requests]
    at_once = max(scheduler.limits.max_num_seqs // params.beam_width, 1)
    queued, active = deque(searches), list[Search]()
    while queued or active:
        while queued and len(active) < at_once:
            active.append(queued.popleft())
            engine.submit(active[-1].request)
        if any(request.error for request in engine.step()):
            break
        for search in active:
            if search.all_paused:
                search.advance()
        on_end(sum(search.done for search in active))
        active = [search for search in active if not search.done]
    return [search.output() for search in searches]
