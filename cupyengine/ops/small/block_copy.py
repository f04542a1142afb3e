"""Copies cache blocks, for an allocator's copy-on-write."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from cupyengine.device import FLOATS, Array, DType
from cupyengine.ops.base import OnHost, Operation


@dataclass(frozen=True)
class BlockCopySpec:
    dtype: DType
    """uint8 for the planes that do not hold floats, which are copied as bytes."""
    block_elements: int


class BlockCopy(Operation[BlockCopySpec], ABC):
    kind = "block_copy"

    @abstractmethod
    def run(self, blocks: Array, pairs: Array) -> None:
        """
        `blocks` is [plane, block, element] and `pairs` is [copy, (source, destination)]. Each copy is
        made in every plane, in the order given: a block may be a source and later a destination.
        """


class ReferenceBlockCopy(OnHost, BlockCopy):
    """A copy per block, through the host."""

    dtypes = (*FLOATS, np.dtype(np.uint8))

    def run(self, blocks: Array, pairs: Array) -> None:
        for source, destination in self.device.to_host(pairs).tolist():
            for plane in range(len(blocks)):
                self.device.write(blocks[plane, destination], self.device.to_host(blocks[plane, source]))
