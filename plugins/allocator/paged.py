from cupyengine.plugin import Allocator, Copies, Seq, Variant, hookimpl


class Paged(Allocator):
    """Blocks one at a time, shared between forks by reference count and copied on write."""

    name = "paged"
    priority = 10
    features = ("missing_blocks",)

    def reserve(self, seq: Seq, upto: int) -> Copies | None:
        table, length = self.tables[seq.id], self.limits.blocks_for(upto)
        writing = seq.num_computed // self.limits.block_size  # the one block that a fork can leave shared
        if self.pool.needed(table, length, writing) > self.pool.num_free:
            return None
        return self.pool.grow(table, length, writing)

    def fork(self, parent: Seq, child: Seq) -> Copies | None:
        shared = self.tables[parent.id][: self.limits.blocks_for(parent.num_computed)]
        self.tables[child.id] = self.pool.share_all(shared)
        return []


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [Paged]
