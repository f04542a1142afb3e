"""Random traffic through the real scheduler, with steps overlapped, on a model that is only a checksum."""

import random
import zlib

import numpy as np
import pytest

from cupyengine import BeamSearchParams, SamplingParams
from cupyengine.engine.beam_search import beam_sampling, search_all
from cupyengine.engine.build import make_scheduler
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.outputs import Logprob
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.plugin import Limits
from cupyengine.registry.choice import choose
from tests.cache.helpers import EVERY, REGISTRY, label

VOCAB, LONGEST = 3, 16
POLICIES = ["fcfs", {"name": "longest_prefix", "window": 4, "patience": 2}, "priority", "shortest_first"]


def states(tokens, before=0):
    """As keys and values do, each depends on every token so far."""
    return [before := zlib.crc32(bytes([token]), before) for token in tokens]


def logprobs(context):
    rng = random.Random(sum(context))
    return sorted(((-rng.random(), token) for token in range(VOCAB)), reverse=True)


class ChecksumRunner:
    """Like the device, it learns only of the entries and tokens that the progress says it lacks."""

    def __init__(self, size):
        self.size, self.blocks, self.tables, self.tokens = size, {}, {}, {}

    def launch(self, step, allocator):
        progress = step.progress
        for seq in step.seated:
            self.tables[seq.id], self.tokens[seq.id] = [], seq.tokens.tolist()
        for source, destination in step.copies:
            self.blocks[destination] = dict(self.blocks.get(source, {}))
        rows, size = list(zip(step.seqs, step.counts.tolist(), step.ends.tolist(), strict=True)), self.size
        for seq, count, end in rows:
            table = self.tables[seq.id]
            first, last = progress.mapped_len[seq.seat] // size, -(-end // size)
            table[first:] = allocator.blocks(seq)[first:last]
            progress.mapped_len[seq.seat] = last * size
            given = slice(end - count, min(end, progress.given_len[seq.seat]))
            self.tokens[seq.id][given] = seq.tokens[given].tolist()
            for at, state in list(enumerate(states(self.tokens[seq.id][:end])))[end - count :]:
                self.blocks.setdefault(table[at // size], {})[at % size] = state
        scores = [
            logprobs([self.blocks[self.tables[seq.id][at // size]][at % size] for at in range(end)])
            for seq, _, end in rows
        ]
        for seq, samples, ranked in zip(step.seqs, step.samples, scores, strict=True):
            self.tokens[seq.id] += [ranked[0][1]] if samples else []
        return Launched(
            lambda: np.array([ranked[0][1] for ranked in scores]),
            lambda: (
                lambda row, token, wanted: {token: Logprob(value, 0) for value, token in scores[row][:wanted]}
            ),
        )


def random_engine(rng, wanted):
    size = rng.choice((1, 2, 4))
    limits = Limits(
        size, LONGEST // size + rng.choice((0, 1, 5, 20)), LONGEST, *rng.choices((1, 3, 8, 40), k=2)
    )
    policy = choose(REGISTRY, "scheduling", rng.choice(POLICIES))
    scheduler = make_scheduler(limits, choose(REGISTRY, "allocator", wanted), policy)
    return Engine(scheduler, ChecksumRunner(size), InputProcessor(scheduler.allocator, VOCAB, 0), {})


def random_prompt(rng):
    return [0] * rng.randint(1, 6) + rng.choices(range(VOCAB), k=rng.randint(0, 4))


def best_beams(prompt, width, length):
    beams = [(0.0, prompt)]
    for _ in range(length):
        longer = [
            (total + value, [*tokens, token])
            for total, tokens in beams
            for value, token in logprobs(states(tokens))
        ]
        beams = sorted(longer, reverse=True)[:width]
    return [tokens for _, tokens in beams]


@pytest.mark.parametrize("wanted", [*EVERY, "realloc", "compacting"], ids=label)
@pytest.mark.parametrize("seeds", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_samples_aborts_and_beams_read_their_own_tokens(wanted, seeds):
    for seed in range(seeds):
        rng = random.Random(seed)
        engine, requests = random_engine(rng, wanted), []
        for _ in range(12):
            params = SamplingParams(n=rng.choice((1, 1, 3)), max_tokens=rng.randint(1, 6))
            requests.append(engine.prepare(random_prompt(rng), params))
            requests[-1].priority = rng.randrange(3)
            engine.submit(requests[-1])
            for _ in range(rng.choice((0, 0, 1, 4))):
                engine.step()
                scheduler = engine.scheduler
                assert all(scheduler.progress.holds(seq.seat, len(seq)) for seq in scheduler.running), seed
            if rng.random() < 0.2:
                engine.abort(rng.choice(requests))
        while engine.busy:
            engine.step()
        for request in requests:
            prompt = request.prompt.tolist()
            answer = best_beams(prompt, 1, request.max_tokens)[0][len(prompt) :]
            for seq in request.sequences:
                assert seq.output == (
                    answer[: len(seq.output)] if seq.finish_reason == "abort" else answer
                ), seed

        prompts, width = [random_prompt(rng) for _ in range(3)], rng.randint(2, 4)
        params = BeamSearchParams(beam_width=width, max_tokens=5)
        requests = [engine.prepare(prompt, beam_sampling(params)) for prompt in prompts]
        for prompt, output in zip(
            prompts, search_all(engine, requests, params, lambda ended: None), strict=True
        ):
            assert [found.tokens for found in output.sequences] == best_beams(prompt, width, 5), seed
        assert engine.scheduler.allocator.usage().used == 0, seed
