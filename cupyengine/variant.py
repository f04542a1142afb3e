"""What every swappable part has in common, and the sizes that it is built for."""

from dataclasses import dataclass
from typing import ClassVar


class Variant:
    """One implementation of a kind. Its options are the keyword-only arguments of `__init__`."""

    kind: ClassVar[str]
    name: ClassVar[str]
    priority: ClassVar[int] = 0
    """`auto` takes the bundled variant of highest priority that supports the model and the device."""
    features: ClassVar[tuple[str, ...]] = ()
    """
    The opt-in extensions of its contract that it implements. A spec's own `features` are those that it
    needs, and a variant that lacks one is refused, so an old plugin never ignores a new setting.
    """


def missing_features(variant: type[Variant], spec: object) -> str | None:
    """Why `variant` cannot serve `spec`, if that is for lack of a feature."""
    needed, has = getattr(spec, "features", ()), set(variant.features)
    missing = [repr(name) for name in needed if not has & {name, name.partition(":")[0]}]  # `a` covers `a:b`
    return f"it does not declare {' and '.join(missing)} in its `features`" if missing else None


@dataclass(frozen=True)
class Limits:
    block_size: int = 16
    num_blocks: int = 0
    """With `num_blocks: auto`, it is 0 for operations: the pool gets the memory that they leave."""
    max_model_len: int = 4096
    max_num_seqs: int = 256
    max_num_batched_tokens: int = 8192

    @property
    def max_blocks_per_seq(self) -> int:
        return self.blocks_for(self.max_model_len)

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
