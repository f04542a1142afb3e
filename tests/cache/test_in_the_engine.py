"""Random traffic through the real scheduler, with steps overlapped, on a model that is only a checksum."""

import dataclasses
import random
import zlib

import numpy as np
import pytest

from cupyengine import BeamSearchParams, SamplingParams
from cupyengine.config.options import Options
from cupyengine.engine.beam_search import beam_sampling, search_all
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.outputs import Logprob
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.plugin import DROPPED, Limits, Retention
from cupyengine.registry.choice import Choice
from tests.cache.helpers import EVERY, REGISTRY, SHARING, label

VOCAB, LONGEST = 3, 16
POLICIES = ["fcfs", {"name": "longest_prefix", "window": 4, "patience": 2}, "priority", "shortest_first"]
SCORES = np.array([random.Random(index).random() for index in range(LONGEST)])


def state(token, seen):
    """As a key does, it depends on its token and on all that the token sees."""
    return zlib.crc32(repr((token, seen)).encode())


def logprobs(last):
    rng = random.Random(last)
    return sorted(((-rng.random(), token) for token in range(VOCAB)), reverse=True)


class ChecksumRunner:
    """Like the device, it learns only of the entries and tokens that the progress says it lacks."""

    def __init__(self, size, mask):
        self.size, self.mask, self.blocks, self.tables, self.tokens = size, mask, {}, {}, {}

    def launch(self, step, allocator):
        for seq in step.seated:
            self.tables[seq.id], self.tokens[seq.id] = [], seq.tokens.tolist()
        for source, destination in step.copies:
            self.blocks[destination] = dict(self.blocks.get(source, {}))
        rows = zip(step.seqs, step.counts.tolist(), step.ends.tolist(), strict=True)
        scores = [
            logprobs(self.compute(seq, step.progress, allocator, end - count, end))
            for seq, count, end in rows
        ]
        for seq, samples, ranked in zip(step.seqs, step.samples, scores, strict=True):
            self.tokens[seq.id] += [ranked[0][1]] if samples else []
        return Launched(
            lambda: np.array([ranked[0][1] for ranked in scores]),
            lambda: (
                lambda row, token, wanted: {token: Logprob(value, 0) for value, token in scores[row][:wanted]}
            ),
        )

    def compute(self, seq, progress, allocator, start, end):
        size, table, tokens = self.size, self.tables[seq.id], self.tokens[seq.id]
        first, last = progress.mapped_len[seq.seat] // size, -(-end // size)
        table[first:] = allocator.blocks(seq)[first:last]
        progress.mapped_len[seq.seat] = last * size
        given = slice(start, min(end, progress.given_len[seq.seat]))
        tokens[given] = seq.tokens[given].tolist()
        for at in range(start, end):
            keys = [key for key in range(at) if table[key // size] != DROPPED and self.mask(at, key)]
            new = state(tokens[at], [self.blocks[table[key // size]][key % size] for key in keys])
            self.blocks.setdefault(table[at // size], {})[at % size] = new
        return new


class Scattered(Retention):
    """Drops any block, by position."""

    name = "scattered"

    def __init__(self, limits):
        super().__init__(limits)
        self.budget = 2

    def drop(self, held, scores):
        return [held[sum(held) % (len(held) - 1)]]


@dataclasses.dataclass
class Model:
    """What each token should see under a retention policy, worked out with no cache."""

    retention: str
    size: int

    def mask(self, query, key):
        return self.retention != "sinks" or key < 1 or query - key < 3

    def last_state(self, tokens, prompt_len):
        states, held = [], []
        for at, token in enumerate(tokens):
            if at % self.size == 0:
                if self.retention == "scattered" and len(held) > 2:
                    del held[sum(held) % (len(held) - 1)]
                while self.retention == "heavy_hitters" and at > prompt_len and len(held) > 2:
                    held.remove(min(held[:-1], key=lambda index: SCORES[index]))
                held.append(at // self.size)
            seen = [states[key] for key in range(at) if key // self.size in held and self.mask(at, key)]
            states.append(state(token, seen))
        return states[-1]

    def best_beams(self, prompt, width, length):
        beams = [(0.0, prompt)]
        for _ in range(length):
            longer = [
                (total + value, [*tokens, token])
                for total, tokens in beams
                for value, token in logprobs(self.last_state(tokens, len(prompt)))
            ]
            beams = sorted(longer, reverse=True)[:width]
        return [tokens for _, tokens in beams]


def random_engine(rng, wanted, retention):
    size = rng.choice((1, 2, 4))
    least = {"all": LONGEST // size, "heavy_hitters": max(10 // size + 1, 3)}.get(retention, 4)
    limits = Limits(size, least + rng.choice((0, 1, 5, 20)), LONGEST, *rng.choices((1, 3, 8, 40), k=2))
    named = {
        "sinks": {"name": "sinks", "sinks": 1, "window": 3},
        "heavy_hitters": {"name": "heavy_hitters", "heavy": 1, "recent": 1},
    }
    options = Options(
        allocator=wanted, scheduling=rng.choice(POLICIES), retention=named.get(retention, "all")
    )
    policies, model = Policies.of(REGISTRY, options), Model(retention, size)
    if retention == "scattered":
        policies = dataclasses.replace(policies, retention=Choice(Scattered))
    scheduler = policies.build_scheduler(limits, policies.build_dropper(limits, None, lambda seat: SCORES))
    return Engine(scheduler, ChecksumRunner(size, model.mask), InputProcessor(limits, VOCAB, 0), {}), model


def random_prompt(rng):
    return [0] * rng.randint(1, 6) + rng.choices(range(VOCAB), k=rng.randint(0, 4))


SETTINGS = [(wanted, "all") for wanted in (*EVERY, "realloc", "compacting")]
SETTINGS += [
    (wanted, retention)
    for wanted in ("paged", SHARING[0], SHARING[-1])
    for retention in ("sinks", "scattered", "heavy_hitters")
]


@pytest.mark.parametrize(("wanted", "retention"), SETTINGS, ids=label)
@pytest.mark.parametrize("seeds", [8, pytest.param(100, marks=pytest.mark.slow)])
def test_samples_aborts_and_beams_read_their_own_tokens(wanted, retention, seeds):
    for seed in range(seeds):
        rng = random.Random(seed)
        (engine, model), requests = random_engine(rng, wanted, retention), []
        scheduler = engine.scheduler
        for _ in range(12):
            params = SamplingParams(n=rng.choice((1, 1, 3)), max_tokens=rng.randint(1, 6))
            requests.append(engine.prepare(random_prompt(rng), params))
            requests[-1].priority = rng.randrange(3)
            engine.submit(requests[-1])
            for _ in range(rng.choice((0, 0, 1, 4))):
                engine.step()
                assert all(scheduler.progress.holds(seq.seat, len(seq)) for seq in scheduler.running), seed
            if rng.random() < 0.2:
                engine.abort(rng.choice(requests))
        while engine.busy:
            engine.step()
        for request in requests:
            prompt = request.prompt.tolist()
            answer = model.best_beams(prompt, 1, request.max_tokens)[0][len(prompt) :]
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
            assert [found.tokens for found in output.sequences] == model.best_beams(prompt, width, 5), seed
        assert scheduler.allocator.usage().used == 0, seed
