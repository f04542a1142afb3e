"""CPU time per block to allocate, commit and release it, in full pools of two sizes.

Every prompt is new, so a sharing allocator evicts a block for each that it hands out.
"""

import itertools
import time
from collections import deque
from types import SimpleNamespace

import numpy as np

from cupyengine.registry.choice import Choice, Wanted, choose
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

BLOCK_SIZE, BLOCKS_PER_REQUEST, TIMED_REQUESTS, ROUNDS = 16, 32, 500, 5
POOLS = (10_000, 100_000)
ALLOCATORS: list[Wanted] = [
    "contiguous",
    "paged",
    *({"name": name, "eviction": policy} for name in ("prefix_hash", "radix") for policy in ("lru", "reuse")),
]


def microseconds(choice: Choice, num_blocks: int) -> tuple[float, float]:
    """For `reserve` alone, and for all calls: the least of several rounds, with half the pool held."""
    length = BLOCK_SIZE * BLOCKS_PER_REQUEST
    allocator, ids = choice(Limits(BLOCK_SIZE, num_blocks, length)), itertools.count()
    live: deque[SimpleNamespace] = deque()

    def serve(requests: int) -> tuple[float, float]:
        reserving, start = 0.0, time.process_time()
        for number in itertools.islice(ids, requests):
            tokens = np.full(length, number, np.int32)
            seq = SimpleNamespace(id=number, tokens=tokens, num_computed=0, prompt_len=length, max_tokens=1)
            allocator.admit(seq)
            before = time.process_time()
            assert allocator.reserve(seq, length) is not None
            reserving += time.process_time() - before
            seq.num_computed = length
            allocator.commit(seq)
            live.append(seq)
            if len(live) * BLOCKS_PER_REQUEST > num_blocks // 2:
                allocator.release(live.popleft())
        return reserving, time.process_time() - start

    serve(2 * num_blocks // BLOCKS_PER_REQUEST)
    least = np.min([serve(TIMED_REQUESTS) for _ in range(ROUNDS)], axis=0)
    return tuple(least * 1e6 / (TIMED_REQUESTS * BLOCKS_PER_REQUEST))


if __name__ == "__main__":
    registry = Registry()
    for wanted in ALLOCATORS:
        small, large = (microseconds(choose(registry, "allocator", wanted), pool) for pool in POOLS)
        print(
            f"{wanted}: reserve {small[0]:.2f} -> {large[0]:.2f} us, all {small[1]:.2f} -> {large[1]:.2f} us"
        )
