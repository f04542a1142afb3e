"""The memory of the paged cache."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from cupyengine.device import FLOATS, Array
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.planes import LayerCache, Plane
from cupyengine.ops.small.block_copy import BlockCopy, BlockCopySpec


class KvCache:
    """
    Owns every layer's planes. Layers say what they keep while the model is built, and get the memory
    once the pool's size is known. A block id means the same block in every plane.
    """

    def __init__(self, factory: OpFactory) -> None:
        self._factory = factory
        self._layers: list[tuple[LayerCache, Mapping[str, Plane]]] = []
        self._copiers: dict[BlockCopySpec, BlockCopy] = {}
        self.arrays: dict[BlockCopySpec, Array] = {}
        """Planes of one type and size are one array, [plane, block, element], which one launch copies in."""

    def add(self, index: int, planes: Mapping[str, Plane]) -> LayerCache:
        """Layer `index` keeps these in each block. The result has its arrays after `allocate`."""
        for spec in map(_flat, planes.values()):
            self._copiers[spec] = self._factory.operation("block_copy", spec)
        self._layers.append((layer := LayerCache(index), planes))
        return layer

    @property
    def block_bytes(self) -> int:
        return sum(plane.nbytes for _, planes in self._layers for plane in planes.values())

    def allocate(self, num_blocks: int) -> None:
        counts = Counter(_flat(plane) for _, planes in self._layers for plane in planes.values())
        self.arrays = {
            spec: self._factory.device.empty((count, num_blocks, spec.block_elements), spec.dtype)
            for spec, count in counts.items()
        }
        taken: Counter[BlockCopySpec] = Counter()
        for layer, planes in self._layers:
            for name, plane in planes.items():
                spec = _flat(plane)
                layer.planes[name] = (
                    self.arrays[spec][taken[spec]].view(plane.dtype).reshape(num_blocks, *plane.shape)
                )
                taken[spec] += 1

    def copy_blocks(self, pairs: Array) -> None:
        """Copy-on-write: each (source, destination) pair, in every plane of every layer."""
        for spec, blocks in self.arrays.items():
            self._copiers[spec].run(blocks, pairs)


def _flat(plane: Plane) -> BlockCopySpec:
    if plane.dtype in FLOATS:
        return BlockCopySpec(plane.dtype, plane.size)
    return BlockCopySpec(np.dtype(np.uint8), plane.nbytes)
