"""What the sharing allocators hit, keep and evict."""

import random
import sys

import pytest

from cupyengine.errors import InputError
from cupyengine.plugin import Limits, Usage
from cupyengine.registry.choice import choose
from cupyengine.registry.discovery import Registry
from tests.cache.helpers import EVERY, REGISTRY, SHARING, build, compute, label, sequence, serve, start

A, B, C, D = ([token] * 4 for token in (1, 2, 3, 4))
every_sharing = pytest.mark.parametrize("wanted", SHARING, ids=label)


@every_sharing
def test_a_token_is_always_left_to_compute(wanted):
    allocator = build(wanted)
    assert [serve(allocator, tokens) for tokens in (A, A, A + B, A + B, [*A, *B, 9])] == [0, 0, 4, 4, 8]
    assert allocator.usage() == Usage(used=0, free=14, evictable=2)


@every_sharing
@pytest.mark.parametrize("constant_hash", [False, True])
def test_an_equal_block_after_another_prefix_is_a_miss(wanted, constant_hash):
    allocator = build(wanted)
    if constant_hash:
        allocator.chain_hash = lambda parent, tokens: 0
    serve(allocator, A + B)
    serve(allocator, C + D)
    prompts = (A + B, C + B, B + A, D + D, [*A, 2, 2, 2, 9])
    assert [allocator.match(sequence([*tokens, 9])) for tokens in prompts] == [8, 4, 0, 0, 4]


@every_sharing
def test_only_computed_blocks_hit(wanted):
    allocator = build(wanted)
    aborted = start(allocator, [*A, *B, 8])
    assert allocator.match(sequence([*A, *B, 9])) == 0
    compute(allocator, aborted, 4)
    allocator.release(aborted)
    assert serve(allocator, [*A, *B, 9]) == 4


@every_sharing
def test_a_pool_full_of_prefixes_gives_up_their_ends_first(wanted):
    allocator = build(wanted, num_blocks=4)
    serve(allocator, A + B + C + D)
    assert allocator.usage() == Usage(used=0, free=0, evictable=4)
    start(allocator, [9] * 5)
    assert allocator.usage() == Usage(used=2, free=0, evictable=2)
    assert allocator.match(sequence(A + B + C + D)) == 8

    too_long = sequence([8] * 9)
    allocator.admit(too_long)
    assert allocator.reserve(too_long, 9) is None
    assert allocator.match(sequence(A + B + C + D)) == 8


@every_sharing
@pytest.mark.parametrize("order", [1, -1])
def test_sequences_that_compute_the_same_block_keep_one_copy_and_both_endings(wanted, order):
    allocator = build(wanted)
    twins = [start(allocator, A + ending) for ending in (B, C)]
    for seq in twins:
        compute(allocator, seq)
    assert allocator.usage().used == 4
    for seq in twins[::order]:
        allocator.release(seq)
    assert allocator.usage() == Usage(used=0, free=13, evictable=3)
    assert [serve(allocator, [*A, *ending, 9]) for ending in (B, C)] == [8, 8]


def random_prompts(count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        yield [token for _ in range(rng.randint(1, 6)) for token in rng.choice((A, B, C))] + [9]


@pytest.mark.parametrize("name", ["radix", "prefix_hash"])
@pytest.mark.parametrize("num_blocks", [8, 40, 2000])
def test_lru_hits_what_a_list_of_prefixes_would(name, num_blocks):
    allocator, oldest_first = build({"name": name, "eviction": "lru"}, num_blocks), []
    for tokens in random_prompts(300):
        prefixes = [tuple(tokens[:end]) for end in range(4, len(tokens), 4)]
        assert serve(allocator, tokens) == 4 * sum(prefix in oldest_first for prefix in prefixes)
        oldest_first = [prefix for prefix in oldest_first if prefix not in prefixes] + prefixes[::-1]
        oldest_first = oldest_first[-(num_blocks - 1) :]  # one block held the last token


@pytest.mark.parametrize(("policy", "cached"), [("lru", 0), ("reuse", 4)])
def test_reuse_keeps_a_prefix_that_comes_back_later_than_the_pool_lasts(policy, cached):
    allocator, fresh = build({"name": "radix", "eviction": policy}, num_blocks=8), iter(range(10, 1000))
    hits = []
    for _ in range(6):
        hits.append(serve(allocator, [*A, 9]))
        for _ in range(10):
            serve(allocator, [next(fresh)] * 5)
    assert hits == [0, 0] + [cached] * 4


@pytest.mark.parametrize("wanted", EVERY, ids=label)
def test_the_work_of_a_request_does_not_grow_with_the_pool(wanted):
    def lines_run(num_blocks):
        allocator, lines = build(wanted, num_blocks), []
        for token in range(num_blocks):
            serve(allocator, [token] * 16)

        def count(frame, event, argument):
            lines.append(event)
            return count

        earlier = sys.gettrace()
        sys.settrace(count)
        try:
            for token in range(20):
                serve(allocator, [-1 - token] * 16)
        finally:
            sys.settrace(earlier)
        return len(lines)

    assert lines_run(1280) <= 2 * lines_run(128)


POLICY = """
from cupyengine.plugin import Eviction, hookimpl

class Newest(Eviction):
    name = "newest"

    def __init__(self, limits, *, loud=False):
        self.idle = {}

    def hit(self, block):
        self.idle.pop(block, None)

    def release(self, block):
        self.idle[block] = None

    def victim(self):
        return self.idle.popitem()[0]

@hookimpl
def cupyengine_variants():
    return [Newest]
"""


def test_a_policy_from_a_plugin_file_chooses_the_victim(tmp_path):
    (tmp_path / "newest.py").write_text(POLICY)
    wanted = {"name": "radix", "eviction": {"name": "newest", "loud": True}}
    choice = choose(Registry([tmp_path / "newest.py"]), "allocator", wanted)
    assert choice.as_config() == wanted
    allocator = choice(Limits(block_size=4, num_blocks=4))
    for tokens in (A + B, C + D, [9]):
        serve(allocator, tokens)
    assert [allocator.match(sequence([*tokens, 9])) for tokens in (A + B, C + D)] == [8, 0]


def test_the_default_shares_prefixes():
    assert choose(REGISTRY, "allocator", "auto").as_config() == {"name": "radix", "eviction": "lru"}


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"name": "radix", "eviction": "lur"}, "unknown eviction variant 'lur' .did you mean 'lru'"),
        ({"name": "radix", "eviction": 3}, "eviction needs a variant's name"),
        ({"name": "paged", "eviction": "lru"}, "'paged': unknown option 'eviction'"),
        ({"name": "contiguous", "reserve": "most"}, "reserve must be one of max, pow2, oracle, not 'most'"),
    ],
)
def test_a_wrong_option_is_named(wanted, message):
    with pytest.raises(InputError, match=message):
        build(wanted)


@pytest.mark.parametrize("name", ["radix", "prefix_hash"])
def test_the_policy_hears_nothing_of_an_admission_that_is_refused(name):
    heard = []

    class Listening(REGISTRY.named("eviction", "lru")):
        def hit(self, block):
            heard.append("hit")
            super().hit(block)

        def release(self, block):
            heard.append("release")
            super().release(block)

    allocator = REGISTRY.named("allocator", name)(Limits(4, 4, 64), eviction=Listening)
    serve(allocator, [1] * 9)
    other, seq = start(allocator, [2] * 8), sequence([1] * 9)
    before, heard[:] = allocator.usage(), []
    assert allocator.admit(seq) == 8
    assert allocator.reserve(seq, 9) is None
    allocator.release(seq)
    assert (heard, allocator.usage()) == ([], before)

    allocator.release(other)
    start(allocator, [1] * 9)
    assert heard == ["hit", "hit"]


@every_sharing
def test_a_long_sequence_that_drops_its_blocks_leaves_a_hot_prefix_cached(wanted):
    allocator, hot = build(wanted, num_blocks=16, max_model_len=1000), [*A, *B, 9]
    serve(allocator, hot)
    long = start(allocator, [7] * 4)
    for full in range(1, 100):
        compute(allocator, long)
        if full > 2:
            allocator.drop(long, [full - 3])
        long.known += [7] * 4
        assert allocator.reserve(long, len(long.known)) == []
        if full % 5 == 0:
            assert serve(allocator, hot) == 8
