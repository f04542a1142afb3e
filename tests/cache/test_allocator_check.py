"""Every allocator passes the stateful check, and each kind of mistake fails it."""

import pytest

from cupyengine.lab.check.policies.allocator import check_allocator
from cupyengine.lab.compare import Mismatch
from cupyengine.plugin import DROPPED, Usage
from cupyengine.registry.choice import choose
from tests.cache.helpers import EVERY, REGISTRY, label

Paged, Radix, PrefixHash, Contiguous = (
    REGISTRY.named("allocator", name) for name in ("paged", "radix", "prefix_hash", "contiguous")
)
Lru = REGISTRY.named("eviction", "lru")


@pytest.mark.parametrize("wanted", [*EVERY, "realloc", "compacting"], ids=label)
@pytest.mark.parametrize("runs", [100, pytest.param(600, marks=pytest.mark.slow)])
def test_every_allocator_passes(wanted, runs):
    assert check_allocator(choose(REGISTRY, "allocator", wanted), runs=runs) > 20 * runs


class Newest(Lru):
    """Always names the start of a prefix before its end."""

    def victim(self):
        return self._idle.popitem()[0]


class Colliding(PrefixHash):
    def chain_hash(self, parent, tokens):
        return 7


@pytest.mark.parametrize("allocator", [Radix, Colliding])
@pytest.mark.parametrize("policy", [Newest, REGISTRY.named("eviction", "reuse")])
def test_odd_policies_and_hashes_are_safe(allocator, policy):
    assert check_allocator(lambda limits: allocator(limits, eviction=policy)) > 2000


class Leaks(Paged):
    def release(self, seq):
        for block in self.tables.pop(seq.id)[:2]:
            self.pool.drop(block)


class LeaksWhatItDrops(Paged):
    def drop(self, seq, indexes):
        for index in indexes:
            self.tables[seq.id][index] = DROPPED


class DropsForEveryone(Paged):
    def drop(self, seq, indexes):
        for block in (self.tables[seq.id][index] for index in indexes):
            self.pool.references[block] = 1
        super().drop(seq, indexes)


class WritesShared(Paged):
    def reserve(self, seq, upto):
        table, length = self.tables[seq.id], self.limits.blocks_for(upto)
        return None if length - len(table) > self.pool.num_free else self.pool.grow(table, length, len(table))


class HidesCopies(Paged):
    def reserve(self, seq, upto):
        return super().reserve(seq, upto) and []


class KeepsHalf(Paged):
    def reserve(self, seq, upto):
        if (copies := super().reserve(seq, upto)) is None:
            self.tables[seq.id] += [self.pool.take() for _ in range(self.pool.num_free)]
        return copies


class Miscounts(Paged):
    def usage(self):
        return Usage(used=sum(map(len, self.tables.values())), free=self.pool.num_free)


class TakesTooFew(Paged):
    def reserve(self, seq, upto):
        return super().reserve(seq, upto - 1)


class Crashes(Paged):
    def fork(self, parent, child):
        return self.tables[child.id]


class ForksEmpty(Contiguous):
    def fork(self, parent, child):
        return super().fork(parent, child) and []


class NeverMerges(Contiguous):
    def __init__(self, limits):
        super().__init__(limits, reserve="oracle")
        buddies = self._buddies

        def give(start, order):
            buddies.num_free += 1 << order
            buddies._free[order][start] = None

        buddies.give = give


class Sharing(PrefixHash):
    def __init__(self, limits, eviction=Lru):
        super().__init__(limits, eviction=eviction)


class HitsEverything(Sharing):
    def _hits(self, seq):
        size = self.limits.block_size
        return self.lookup(seq.tokens[: len(seq.tokens) // size * size])


class IgnoresThePrefix(Sharing):
    def _find(self, key, parent, tokens):
        known = (pair for bucket in self._buckets.values() for pair in bucket.items())
        return next((block for block, own in known if own == tokens), None)


class CommitsEarly(Sharing):
    def reserve(self, seq, upto):
        if (copies := super().reserve(seq, upto)) is not None:
            computed, seq.num_computed = seq.num_computed, upto
            self.commit(seq)
            seq.num_computed = computed
        return copies


class Deaf(Lru):
    def hit(self, block):
        pass


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Leaks, "blocks have leaked"),
        (LeaksWhatItDrops, "blocks have leaked"),
        (DropsForEveryone, "a block in use is counted as free"),
        (WritesShared, "holds too.*copied before a write"),
        (HidesCopies, "an entry may change only"),
        (KeepsHalf, "returned None, but changed"),
        (Miscounts, "does not add up"),
        (TakesTooFew, "tokens need . blocks"),
        (Crashes, r"fork raised KeyError.*test_allocator_check.py:\d+"),
        (ForksEmpty, "never computed.*fork must share or copy"),
        (NeverMerges, "runs alone"),
        (HitsEverything, "leaves none to compute"),
        (IgnoresThePrefix, "computed from tokens.*this very prefix"),
        (CommitsEarly, "never computed.*committed"),
        (lambda limits: Sharing(limits, Deaf), "victim.. returned a block that a sequence holds"),
    ],
)
def test_a_mistake_is_found_and_shown_in_a_few_calls(make, cause):
    with pytest.raises(Mismatch, match=cause) as caught:
        check_allocator(make)
    assert 3 <= len(str(caught.value).splitlines()) <= 24
