from collections.abc import Iterable, Sequence

from cupyengine.plugin import HostArray, Limits, Retention, Variant, hookimpl


class HeavyHitters(Retention):
    """H2O by block: the last `recent` tokens, and the `heavy` older ones that have had most attention."""

    name = "heavy_hitters"
    by_score = True

    def __init__(self, limits: Limits, *, heavy: int = 128, recent: int = 128) -> None:
        super().__init__(limits)
        for option, tokens in (("heavy", heavy), ("recent", recent)):
            if type(tokens) is not int or tokens < 1:
                raise ValueError(f"{option} must be a positive number of tokens, not {tokens!r}")
        self._recent = limits.blocks_for(recent)
        self.budget = self._recent + limits.blocks_for(heavy)

    def drop(self, held: Sequence[int], scores: HostArray | None) -> Iterable[int]:
        assert scores is not None
        return sorted(held[: -self._recent], key=scores.__getitem__)[: len(held) - self.budget]


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [HeavyHitters]
