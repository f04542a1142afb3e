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
        return pool.grow(table, missing, unshare=current if shared else None)

    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        shared = self.tables[parent.id][: self.limits.blocks_for(parent.num_computed)]
        self.tables[child.id] = self.pool.share_all(shared)
        return []


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Paged]
