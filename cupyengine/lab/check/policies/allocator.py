"""A seeded, stateful check of any allocator, or of an eviction policy inside one."""

import random
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from cupyengine.cache.allocator import Allocator
from cupyengine.engine.scheduler.policies import cannot_drop
from cupyengine.errors import InputError, with_type
from cupyengine.lab.check.policies.allocator_model import AllocatorModel, ModelSeq
from cupyengine.lab.compare import Mismatch
from cupyengine.registry.choice import Choice, Wanted, choose
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

MakeAllocator = Callable[[Limits], Allocator]

_PACKAGE = Path(__file__).parents[3]
_ACTIONS_PER_RUN = 80
_WEIGHTS = {"admit": 5, "step": 10, "prefill": 5, "fork": 2, "release": 4, "readmit": 2}


@dataclass(frozen=True)
class _Action:
    """One that does not apply is skipped, so that any part of a run is a run too."""

    verb: str
    seq: int
    tokens: tuple[int, ...]
    """A prompt; or the first of them is the next token, should one be sampled."""
    count: int
    """`max_tokens`, the size of a chunk, a child's id, or a bit for each block to drop."""


@dataclass(frozen=True)
class _Failure:
    problem: str
    limits: Limits
    calls: list[str]

    def __str__(self) -> str:
        pool = f"With {self.limits.num_blocks} blocks of {self.limits.block_size}:"
        return "\n  ".join([f"{self.problem}\n{pool}", *self.calls])


def allocator_for(registry: Registry, kind: str, wanted: Wanted) -> Choice:
    """An allocator itself, or the one that a policy is checked and timed with."""
    allocators = {"allocator": wanted, "eviction": {"name": "radix", "eviction": wanted}}
    return choose(registry, "allocator", allocators.get(kind, "auto"))


def check_allocator(make: MakeAllocator, *, seed: int = 0, runs: int = 100) -> int:
    """
    Plays random requests in small pools, and returns the number of calls. Each sequence must read back
    its own tokens, no shared block may be written, `usage` must add up, a refusal must change nothing,
    and every block must come back, dropped ones too. Raises Mismatch with a short sequence of calls
    that shows the fault.

    `make` builds a fresh allocator: a class, or what `allocator_for` returns.
    """
    total, can_drop = 0, not (isinstance(make, Choice) and cannot_drop(make))
    for run in range(runs):
        rng = random.Random(f"{seed}/{run}")
        size = rng.choice((2, 4) if run < runs // 2 else (1, 2, 3, 4, 16))  # small ones are easier to read
        blocks = rng.choice((2, 3, 4, 6))
        limits = Limits(size, rng.choice((blocks, 8, 11, 16, 32)), blocks * size, max_num_seqs=16)
        actions, calls = list(_draw(rng, limits, drops=can_drop and run % 2 == 1)), list[str]()
        if _play(make, limits, actions, calls):
            raise Mismatch(str(_shrink(make, limits, actions)))
        total += sum(not call.startswith("#") for call in calls)
    return total


def _draw(rng: random.Random, limits: Limits, drops: bool) -> Iterator[_Action]:
    """Prompts are made of three different blocks, so equal blocks follow both equal and unequal prefixes."""
    size, longest = limits.block_size, limits.max_model_len
    pieces = [[rng.randrange(3) for _ in range(size)] for _ in range(3)]
    prompts: list[list[int]] = [[]]
    last = 0
    weights = _WEIGHTS | {"drop": 6} if drops else _WEIGHTS
    for verb in ["admit", *rng.choices(list(weights), list(weights.values()), k=_ACTIONS_PER_RUN)]:
        recent, token = max(last - rng.choice((0, 0, 1, 1, 2, 3, 5)), 1), (rng.randrange(3),)
        if verb == "admit":
            tokens = rng.choice(prompts)[: rng.randrange(longest)]
            tokens = tokens[: len(tokens) // size * size] if rng.random() < 0.7 else tokens
            while len(tokens) < longest:
                tokens = tokens + rng.choice(pieces)
            prompts.append(tokens)
            length = rng.randrange(1, longest)
            yield _Action(verb, last := last + 1, tuple(tokens[:length]), rng.randint(1, longest - length))
        elif verb == "fork":
            yield _Action(verb, recent, token, last := last + 1)
        elif verb == "drop":
            yield _Action(verb, recent, token, rng.randrange(1, 32))
        else:
            yield _Action(verb, recent, token, longest if verb == "prefill" else rng.randint(1, size + 1))


def _play(make: MakeAllocator, limits: Limits, actions: list[_Action], calls: list[str]) -> _Failure | None:
    try:
        model, seqs = AllocatorModel(make(limits), calls), dict[int, ModelSeq]()
        for action in actions:
            _apply(model, seqs, action)
        for seq in list(model.live.values()):
            model.release(seq)
        _fill_pool(model)
    except (Mismatch, InputError) as error:
        return _Failure(str(error), limits, calls)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not Path(frame.filename).is_relative_to(_PACKAGE)] or frames
        where = f"{own[-1].filename}:{own[-1].lineno}"
        return _Failure(f"{own[-1].name} raised {with_type(error)} ({where})", limits, calls)
    return None


def _apply(model: AllocatorModel, seqs: dict[int, ModelSeq], action: _Action) -> None:
    seq = seqs.get(action.seq)
    if action.verb == "admit":
        seq = seqs[action.seq] = ModelSeq(action.seq, list(action.tokens), len(action.tokens), action.count)
        model.admit(seq)
    elif seq is None:
        return
    elif seq.id not in model.live:
        if action.verb == "readmit":
            model.admit(seq)
    elif action.verb == "release":
        model.release(seq)
    elif action.verb == "drop":
        model.drop(seq, action.count)
    elif action.verb == "fork":
        if 0 < seq.written < len(seq.known):
            known = seq.known[:-1] + (
                list(action.tokens) if len(seq.known) > seq.prompt_len else seq.known[-1:]
            )
            seqs[action.count] = ModelSeq(action.count, known, seq.prompt_len, seq.max_tokens)
            model.fork(seq, seqs[action.count])
    elif action.verb != "readmit":
        model.launch(seq, action.count)
        ends = seq.written == seq.prompt_len + seq.max_tokens - 1
        if seq.id in model.live and (ends or action.verb == "prefill"):
            model.retire(seq)
        if seq.id in model.live and ends:
            model.release(seq)
        elif seq.written == len(seq.known):
            seq.known += action.tokens


def _fill_pool(model: AllocatorModel) -> None:
    """With all released, the longest prompt must fit again, whatever has to be evicted or merged for it."""
    length = model.limits.max_model_len - 1
    model.admit(seq := ModelSeq(0, [9] * length, length, 1))
    if seq.id in model.live:
        model.release(seq)


def _shrink(make: MakeAllocator, limits: Limits, actions: list[_Action]) -> _Failure:
    failure = _play(make, limits, actions, [])
    if failure is None:
        raise Mismatch(
            "the same calls failed once and then passed: a new allocator depends on an earlier one"
        )
    while True:
        for pool, simpler in _simpler(failure.limits, actions):
            if found := _play(make, pool, simpler, []):
                actions, failure = simpler, found
                break
        else:
            return failure


def _simpler(limits: Limits, actions: list[_Action]) -> Iterator[tuple[Limits, list[_Action]]]:
    for count in range(limits.max_blocks_per_seq, limits.num_blocks):
        yield replace(limits, num_blocks=count), actions
    span = len(actions)
    while span:
        for start in reversed(range(0, len(actions), span)):
            yield limits, actions[:start] + actions[start + span :]
        span //= 2
    for at, action in enumerate(actions):
        if len(action.tokens) > 1:
            yield limits, [*actions[:at], replace(action, tokens=action.tokens[:-1]), *actions[at + 1 :]]
