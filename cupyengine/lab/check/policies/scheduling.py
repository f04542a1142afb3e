"""Checks a scheduling policy under the real scheduler: no request may be lost, and none may starve."""

import random
from dataclasses import replace

from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.engine.engine import Engine
from cupyengine.engine.request import Request
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.errors import InputError
from cupyengine.lab.check.policies.no_model import engine_without_model
from cupyengine.lab.compare import Mismatch, require
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

MOST_OVERTAKES = 1000
"""A request has starved once this many later ones, of the same priority, have finished before it."""

_MOST_IDLE_STEPS = 2000  # far more than the longest request here needs


def check_scheduling(registry: Registry, policy: Choice, *, runs: int = 20) -> int:
    """Returns how many requests were served. Raises Mismatch."""
    policies, served = replace(Policies.of(registry, Options()), scheduling=policy), 0
    try:
        for run in range(runs):
            rng = random.Random(run)
            limits = Limits(4, rng.choice((10, 16, 64)), 40, rng.choice((1, 3, 8)), rng.choice((4, 64)))
            served += _Traffic(engine_without_model(limits, policies)).mixed(rng)
        for size, others in ((16, 3), (3, 16)):
            for seats, blocks in ((1, 64), (4, 12)):  # it may starve in the queue, or by being preempted
                engine = engine_without_model(Limits(4, blocks, 40, seats), policies)
                served += _Traffic(engine).endless(size, others)
    except InputError as error:
        raise Mismatch(str(error)) from None
    return served


class _Traffic:
    """Submits requests to an engine and steps it. Owns the list of those that have not ended."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._open: list[Request] = []
        self._served = self._idle_steps = 0

    def mixed(self, rng: random.Random) -> int:
        """Arrivals, samples, priorities and aborts in a small pool. All that is not aborted must finish."""
        prioritised = "priority" in self._engine.scheduler.waiting.policy.features
        for _ in range(30):
            prompt = [1] * rng.randint(1, 12) + rng.choices(range(3), k=rng.randint(0, 8))
            self._submit(prompt, rng.randint(1, 20), rng.choice((1, 1, 3)), rng.randint(-1, 1) * prioritised)
            for _ in range(rng.choice((0, 0, 1, 8))):
                self._step()
            if self._open and rng.random() < 0.2:
                self._engine.abort(self._open.pop(rng.randrange(len(self._open))))
        while self._open:
            self._step()
        left = len(list(self._engine.scheduler.waiting.policy.order()))
        require(not left, f"order() still gives {left} sequences after every one was removed")
        return self._served

    def endless(self, size: int, others: int) -> int:
        """One request among a stream of others that share a prefix, and that never lets the queue empty."""
        for _ in range(8):
            self._submit([1] * others * 2, others // 2)
        request = self._submit([2] * size, size)
        while request.unfinished:
            while len(self._open) < 16:
                self._submit([1] * others * 2, others // 2)
            self._step()
            require(
                self._served <= 8 + MOST_OVERTAKES,
                f"a request starved: {MOST_OVERTAKES:,} later ones of its priority finished before it. "
                f"It has {size} prompt tokens and max_tokens {size}; they have {others * 2} and "
                f"{others // 2}, and share their prompt",
            )
        return self._served

    def _submit(self, prompt: list[int], max_tokens: int, n: int = 1, priority: int = 0) -> Request:
        request = self._engine.prepare(prompt, SamplingParams(max_tokens=max_tokens, n=n), priority=priority)
        self._engine.submit(request)
        self._open.append(request)
        return request

    def _step(self) -> None:
        ended = self._engine.step()
        self._served += len(ended)
        self._open = [request for request in self._open if request not in ended]
        self._idle_steps = 0 if ended else self._idle_steps + 1
        require(
            self._idle_steps < _MOST_IDLE_STEPS,
            f"no request has finished in {_MOST_IDLE_STEPS:,} steps: victim() lets none get to its end",
        )
