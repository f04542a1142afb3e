"""Checks a drafter in the real engine, on a model that only recites a text."""

import random

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.request import Request
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.engine.scheduler.step import Step
from cupyengine.engine.speculation import SpeculativeEngine
from cupyengine.errors import InputError
from cupyengine.lab.compare import Mismatch, require
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits


class Reciter:
    """Owns an engine with no model. It is that engine's runner: it answers each request with a given text."""

    def __init__(
        self, policies: Policies, limits: Limits, drafter: Choice, drafts_per_seq: int, vocab_size: int
    ) -> None:
        parts = (policies.build_scheduler(limits, None), self, InputProcessor(limits, vocab_size, 0))
        self.engine = SpeculativeEngine(
            *parts, {}, drafter=drafter(limits, vocab_size), drafts_per_seq=drafts_per_seq
        )
        self.texts: dict[Request, list[int]] = {}
        """Each request's prompt, and then its answer."""

    def submit(self, prompt: list[int], answer: list[int], n: int = 1) -> None:
        request = self.engine.prepare(prompt, SamplingParams(max_tokens=len(answer), n=n))
        self.texts[request] = prompt + answer
        self.engine.submit(request)

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        rows, ends = (each.tolist() for each in step.sampled_rows())
        tokens = [self.texts[step.seqs[row].request][end] for row, end in zip(rows, ends, strict=True)]
        return Launched(lambda: np.array(tokens))


def edited_copy(
    rng: random.Random, tokens: list[int], length: int, edits: float, vocab_size: int
) -> list[int]:
    """`tokens` over and over, with a share `edits` of them replaced at random."""
    return [
        rng.randrange(vocab_size) if rng.random() < edits else tokens[at % len(tokens)]
        for at in range(length)
    ]


def check_drafter(registry: Registry, drafter: Choice, *, runs: int = 30) -> int:
    """Prompts of one token and up, with samples and preemption. Returns the steps, or raises Mismatch."""
    policies, steps, drafts = Policies.of(registry, Options()), 0, 0
    try:
        for run in range(runs):
            rng = random.Random(run)
            limits = Limits(4, rng.choice((24, 256)), 96, rng.choice((1, 8)), rng.choice((8, 64)))
            vocab_size = rng.choice((3, 1000, 2**17))
            reciter = Reciter(policies, limits, drafter, rng.choice((1, 4, 15)), vocab_size)
            for length in (1, 2, *rng.choices(range(3, 40), k=4)):
                prompt = rng.choices(range(vocab_size), k=length)
                answer = edited_copy(rng, prompt, rng.randint(1, 50), rng.choice((0, 0.1, 1)), vocab_size)
                reciter.submit(prompt, answer, rng.choice((1, 1, 2)))
            while reciter.engine.busy:
                reciter.engine.step()
            steps += reciter.engine.stats.kv_usage.steps
            drafts += reciter.engine.stats.draft_tokens
    except InputError as error:
        raise Mismatch(str(error)) from None
    require(drafts > 0, "propose() never returned a token, even for a text that repeats its prompt")
    return steps
