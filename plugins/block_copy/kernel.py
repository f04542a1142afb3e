import numpy as np

from cupyengine.plugin import (
    Array,
    BlockCopy,
    BlockCopySpec,
    Device,
    Limits,
    Variant,
    across_rows,
    hookimpl,
    vector_width,
)


class KernelBlockCopy(BlockCopy):
    """Every layer's copies in one launch."""

    name = "kernel"
    dtypes = (*BlockCopy.dtypes, np.dtype(np.uint8))

    def __init__(self, device: Device, spec: BlockCopySpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        self.vector = vector_width(spec.dtype, spec.block_elements)
        self.kernel = device.kernel(
            "block_copy/block_copy.cu", "copy_blocks", {"DTYPE": spec.dtype, "VECTOR": self.vector}
        )

    def run(self, blocks: Array, pairs: Array) -> None:
        planes, num_blocks, size = blocks.shape
        self.kernel(*across_rows(planes, size // self.vector), blocks, pairs, len(pairs), num_blocks, size)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelBlockCopy]
