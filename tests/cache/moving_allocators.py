"""Allocators that move computed blocks, as the contract allows if `reserve` returns the copies."""

from cupyengine.plugin import Allocator, hookimpl


class Realloc(Allocator):
    """A sequence that grows moves to fresh blocks."""

    name = "realloc"

    def reserve(self, seq, upto):
        table, length = self.tables[seq.id], self.limits.blocks_for(upto)
        if len(table) >= length:
            return []
        if self.pool.num_free < length:
            return None
        fresh = self.tables[seq.id] = [self.pool.take() for _ in range(length)]
        for block in table:
            self.pool.drop(block)
        return list(zip(table, fresh, strict=False))

    def fork(self, parent, child):
        return None


class Compacting(Realloc):
    """Before a sequence grows, another one's first block is moved out of its way."""

    name = "compacting"

    def reserve(self, seq, upto):
        table, length, copies = self.tables[seq.id], self.limits.blocks_for(upto), []
        if length - len(table) > self.pool.num_free:
            return None
        other = next((each for each in self.tables.values() if each and each is not table), None)
        if other and self.pool.num_free:
            copies.append((other[0], self.pool.take()))
            self.pool.drop(other[0])
            other[0] = copies[0][1]
        return copies + self.pool.grow(table, length, len(table))


@hookimpl
def cupyengine_variants():
    return [Realloc, Compacting]
