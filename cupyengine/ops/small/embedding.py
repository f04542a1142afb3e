"""Looks rows up in a table: token embeddings, and the hidden states that get logits."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from cupyengine.device import Array, DType
from cupyengine.ops.base import OnHost, Operation, wide


@dataclass(frozen=True)
class EmbeddingSpec:
    dtype: DType
    size: int
    scale: float = 1
    """What multiplies each row of the table."""

    @property
    def features(self) -> tuple[str, ...]:
        return ("scale",) if self.scale != 1 else ()


class Embedding(Operation[EmbeddingSpec], ABC):
    kind = "embedding"

    @abstractmethod
    def run(self, ids: Array, table: Array, out: Array, add: bool = False) -> None:
        """Sets each row `i` of `out` to `table[ids[i]]`, or adds that to it, as learned positions need."""


class ReferenceEmbedding(OnHost, Embedding):
    """A copy per row, through the host."""

    features = ("scale",)

    def run(self, ids: Array, table: Array, out: Array, add: bool = False) -> None:
        read = self.device.to_host
        for row, index in enumerate(read(ids[: len(out)]).tolist()):
            value = wide(read(table[index])) * self.spec.scale + (wide(read(out[row])) if add else 0)
            self.device.write(out[row], value.astype(out.dtype))
