"""Seeded workloads: drawn lengths, Poisson arrivals, a shared system prompt, and chat in several turns."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from cupyengine.config.schema import Count, Integer, Number, Schema
from cupyengine.errors import shorten
from cupyengine.runs.workloads.tokens import Demand

MAX_REQUESTS = 10**6

_Length = Annotated[Count, Field(le=2**24)]


class Lengths(Schema):
    uniform: Annotated[list[_Length], Field(min_length=2, max_length=2)] | None = None
    """The least and the most."""
    exponential: Annotated[Number, Field(ge=1, le=2**24)] | None = None
    """The mean."""

    @model_validator(mode="after")
    def _one_distribution(self) -> Self:
        if (self.uniform is None) == (self.exponential is None):
            raise ValueError("give one of `uniform: [LEAST, MOST]` and `exponential: MEAN`")
        if self.uniform and self.uniform[0] > self.uniform[1]:
            raise ValueError(f"uniform takes the least length first, not {self.uniform}")
        return self

    def draw(self, rng: random.Random) -> int:
        if self.uniform:
            return rng.randint(*self.uniform)
        assert self.exponential
        return max(round(rng.expovariate(1 / self.exponential)), 1)


def _fixed_or_drawn(value: Any) -> Any:
    if isinstance(value, dict):
        return value
    if type(value) is int and 1 <= value <= 2**24:
        return {"uniform": [value, value]}
    forms = "a number of tokens, {uniform: [LEAST, MOST]} or {exponential: MEAN}"
    raise ValueError(f"must be {forms}, not {shorten(value)}")


@dataclass
class _Conversation:
    stream: int
    length: int
    turns: int = 0


class Synthetic(Schema):
    requests: Annotated[Count, Field(le=MAX_REQUESTS)]
    prompt_len: Annotated[Lengths, BeforeValidator(_fixed_or_drawn)]
    """What a request adds to the system prompt and to its conversation so far."""
    output_len: Annotated[Lengths, BeforeValidator(_fixed_or_drawn)]
    system_len: Annotated[Integer, Field(ge=0, le=2**24)] = 0
    turns: Count = 1
    users: Count = 32
    """How many conversations are open at a time. Each request is the next turn of a random one."""
    rate: Annotated[Number, Field(ge=1e-6)] | None = None
    """Requests a second. Without it they all arrive at once."""

    def demands(self, seed: int) -> Iterator[Demand]:
        # A generator for each, so that changing one key leaves the other draws as they were.
        prompts, outputs, gaps, users = (
            random.Random(f"{seed}/{name}") for name in ("prompts", "outputs", "gaps", "users")
        )
        streams = itertools.count(random.Random(f"{seed}/tokens").getrandbits(64))
        system, now, talking = next(streams), 0.0, dict[int, _Conversation]()
        for _ in range(self.requests):
            user = users.randrange(self.users)
            chat = talking.pop(user, None) or _Conversation(next(streams), self.system_len)
            prompt_len, output_len = (
                chat.length + self.prompt_len.draw(prompts),
                self.output_len.draw(outputs),
            )
            yield Demand(now, prompt_len, output_len, (system, chat.stream), self.system_len)
            chat.length, chat.turns = prompt_len + output_len, chat.turns + 1
            if chat.turns < self.turns:
                talking[user] = chat
            now += gaps.expovariate(self.rate) if self.rate else 0
