"""Every registered allocator, and sequences to give them."""

import itertools
from pathlib import Path

from cupyengine.lab.check.policies.allocator_model import ModelSeq
from cupyengine.registry.choice import choose, option_names
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits

REGISTRY = Registry()
ALLOCATORS = [entry.variant.name for entry in REGISTRY.entries("allocator")]
SHARING = [
    {"name": allocator.variant.name, "eviction": policy.variant.name}
    for allocator in REGISTRY.entries("allocator")
    if "eviction" in option_names(allocator.variant)
    for policy in REGISTRY.entries("eviction")
]
CONTIGUOUS = [{"name": "contiguous", "reserve": rule} for rule in ("max", "pow2", "oracle")]
EVERY = [
    *(name for name in ALLOCATORS if all(name != wanted["name"] for wanted in SHARING + CONTIGUOUS)),
    *SHARING,
    *CONTIGUOUS,
]

REGISTRY = Registry([Path(__file__).with_name("moving_allocators.py")])

_ids = itertools.count()


def label(wanted):
    return "-".join(wanted.values()) if isinstance(wanted, dict) else str(wanted)


def build(wanted, num_blocks=16, block_size=4, max_model_len=64):
    return choose(REGISTRY, "allocator", wanted)(Limits(block_size, num_blocks, max_model_len))


def sequence(tokens, max_tokens=1):
    return ModelSeq(next(_ids), list(tokens), len(tokens), max_tokens)


def start(allocator, tokens, max_tokens=1):
    seq = sequence(tokens, max_tokens)
    seq.num_computed = allocator.admit(seq)
    assert allocator.reserve(seq, len(tokens)) == []
    return seq


def compute(allocator, seq, upto=None):
    seq.num_computed = upto or len(seq.known)
    allocator.commit(seq)


def serve(allocator, tokens):
    """Returns how many of the tokens were cached."""
    seq = start(allocator, tokens)
    cached = seq.num_computed
    compute(allocator, seq)
    allocator.release(seq)
    return cached
