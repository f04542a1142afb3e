"""The drafter of `speculation.yaml`."""

from collections.abc import Iterable

from cupyengine.plugin import Drafter, Seq, Variant, hookimpl


class AlwaysWrong(Drafter):
    """As many drafts as a step takes. They change with the position, so a model in a loop misses them too."""

    name = "always_wrong"

    def propose(self, seq: Seq, most: int) -> Iterable[int]:
        return [seq.num_computed % self.vocab_size] * most


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [AlwaysWrong]
