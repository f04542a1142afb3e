"""Checks a retention policy under the real scheduler, with no model."""

import random

import numpy as np

from cupyengine.cache.pool import DROPPED
from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.errors import InputError
from cupyengine.lab.check.policies.no_model import engine_without_model
from cupyengine.lab.compare import Mismatch, require
from cupyengine.registry.choice import Wanted
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

_LONGEST = 2**24


def check_retention(registry: Registry, wanted: Wanted) -> int:
    """
    Runs sequences several times as long as what the policy keeps. Each answer of `drop` must meet the
    budget, and one by position must be the same for every sequence. Returns the number of steps.
    """
    try:
        policies = Policies.of(registry, Options(allocator="paged", retention=wanted))
        return sum(_play(policies, block_size) for block_size in (16, 64))
    except InputError as error:
        raise Mismatch(str(error)) from None


def _play(policies: Policies, block_size: int) -> int:
    rng, limits = random.Random(block_size), Limits(block_size, 0, _LONGEST, 1)
    dropper = policies.build_dropper(limits)
    blocks = 3 * (dropper.least_blocks if dropper else 1) + 8
    length = blocks * block_size

    def read_scores(seat: int) -> HostArray:
        """Ties and zeros too, which a block that nobody attends has."""
        return np.array(rng.choices((0, 0, 1, rng.random()), k=blocks), np.float32)

    engine = engine_without_model(Limits(block_size, blocks, length + 1, 1), policies, read_scores)
    by_score, kept = policies.retention.variant.by_score, dict[int, list[int]]()
    for prompt_len in (length - 2 * block_size, block_size + 1, length // 2):
        decoded = min(length - prompt_len, length if by_score else 2 * block_size)
        engine.submit(request := engine.prepare([1] * prompt_len, SamplingParams(max_tokens=decoded)))
        (seq,) = request.sequences
        while not engine.step():
            full = seq.num_computed // block_size
            table = engine.scheduler.allocator.blocks(seq)[:full]
            held = [index for index, block in enumerate(table) if block != DROPPED]
            require(
                by_score or kept.setdefault(full, held) == held,
                f"after {full} blocks one sequence keeps {kept.get(full)} and another {held}; "
                "without `by_score`, drop() must depend on `held` alone, as cached blocks are shared",
            )
    return engine.stats.kv_usage.steps
