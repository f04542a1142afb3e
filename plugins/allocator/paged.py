from cupyengine.plugin import Allocator, Copies, Seq, Variant, hookimpl


class Paged(Allocator):
    """Blocks one at a time, shared between forks by reference count and copied on write."""

    name = "paged"
    priority = 10

    def reserve(self, seq: Seq, upto: int) -> Copies | None:
        table, pool = self.tables[seq.id], self.pool
        missing = max(self.limits.blocks_for(upto) - len(table), 0)
        current = seq.num_computed // self.limits.block_size  # the one block that a fork can leave shared
        shared = current < len(table) and pool.references[table[current]] > 1
        if missing + shared > pool.num_free:
            return None
        copies = []
        if shared:
            source, table[current] = table[current], pool.take()
            pool.drop(source)
            copies.append((source, table[current]))
        table.extend(pool.take() for _ in range(missing))
        return copies

    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        table = self.tables[child.id] = self.tables[parent.id][: self.limits.blocks_for(parent.num_computed)]
        for block in table:
            self.pool.share(block)
        return []


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Paged]
