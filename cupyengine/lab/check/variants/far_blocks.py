"""An attention case whose blocks lie where an offset no longer fits in 32 bits."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.device import Device, DType
from cupyengine.device.sanitizer.device import TooLarge
from cupyengine.errors import InputError
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import Arrays, Buffers, Build, Call, Helper
from cupyengine.variant import ceil_div

HINT = (
    "Its blocks lie beyond element 2^31 of the pool, so an offset may have overflowed 32 bits; use int64_t."
)


@dataclass(frozen=True)
class FarBlocksCase(AttentionCase):
    """The case's blocks are copied to the far end of a pool that is otherwise untouched."""

    far_blocks: bool = True

    def unsupported(self, variant: Any) -> str | None:
        return super().unsupported(variant) or (None if variant.needs_compiler else "it has no kernel")

    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        # Sparse memory is free, so there the offset is too large for an unsigned int as well.
        elements = 3 * 2**31 if device.capabilities.emulated else 2**31
        count, *block = buffers["k_blocks"].shape
        first = ceil_div(elements, math.prod(block))
        alike: dict[tuple[DType, tuple[int, ...]], list[str]] = {}
        for name in (name for name in buffers if name.endswith("_blocks")):
            alike.setdefault((buffers[name].dtype, buffers[name].shape[1:]), []).append(name)
        far: Buffers = {}
        for (dtype, shape), names in alike.items():  # planes of one shape overlap in all but their far ends
            try:
                pool = device.zeros((first + len(names) * count, *shape), dtype)
            except InputError:
                raise TooLarge(f"{device.name} has no room for a pool of {elements:,} elements") from None
            far |= {name: pool[at * count :][: first + count] for at, name in enumerate(names)}
        tables = device.empty(buffers["block_tables"].shape, buffers["block_tables"].dtype)
        call = super().bind(build, helper, device, buffers | far | {"block_tables": tables})

        def plan(arrays: Arrays) -> None:
            near = arrays["block_tables"]
            device.write(tables, np.where(near < 0, near, near + first))
            for name, blocks in far.items():
                device.write(blocks[first:], arrays[name])
            call.plan(arrays)

        return Call(call.run, plan)
