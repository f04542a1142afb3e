import pytest

from cupyengine.plugin import Usage
from tests.cache.helpers import build, sequence, start

ORACLE = {"name": "contiguous", "reserve": "oracle"}


@pytest.mark.parametrize(("rule", "table", "run"), [("max", 25, 32), ("pow2", 7, 8), ("oracle", 5, 8)])
def test_each_rule_reserves_one_run(rule, table, run):
    """In blocks of 4: 100 tokens, then 10 + 16, then 10 + 9 - 1."""
    allocator = build({"name": "contiguous", "reserve": rule}, num_blocks=64, max_model_len=100)
    seq = start(allocator, [1] * 10, max_tokens=9)
    assert list(allocator.blocks(seq)) == list(range(table))
    assert allocator.usage() == Usage(used=run, free=64 - run, rounding=run - table)


def test_free_blocks_serve_a_long_request_only_once_they_are_neighbours():
    allocator = build(ORACLE, num_blocks=4)
    seqs = [start(allocator, [1]) for _ in range(4)]
    allocator.release(seqs[0])
    allocator.release(seqs[2])
    long = sequence([1] * 8)
    allocator.admit(long)
    assert allocator.reserve(long, 8) is None
    allocator.release(seqs[3])
    assert allocator.reserve(long, 8) == []
    assert list(allocator.blocks(long)) == [2, 3]


def test_a_pool_that_is_no_power_of_two_is_all_usable():
    allocator = build(ORACLE, num_blocks=13)
    assert [allocator.can_ever_fit(sequence([1] * length)) for length in (32, 33)] == [True, False]
    seqs = [start(allocator, [1] * length) for length in (4, 16, 32)]
    assert sorted(block for seq in seqs for block in allocator.blocks(seq)) == list(range(13))
