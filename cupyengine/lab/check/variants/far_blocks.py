"""An attention case whose blocks lie where an offset no longer fits in 32 bits."""

from dataclasses import dataclass
from typing import Any

from cupyengine.device import Device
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
        first = ceil_div(elements, buffers["k_blocks"].size // count)
        try:
            pool = device.zeros((first + 2 * count, *block), self.spec.dtype)
        except InputError:
            raise TooLarge(f"{device.name} has no room for a pool of {elements:,} elements") from None
        tables = device.empty(buffers["block_tables"].shape, buffers["block_tables"].dtype)
        far = {"k_blocks": pool[: first + count], "v_blocks": pool[count:]}
        call = super().bind(build, helper, device, buffers | far | {"block_tables": tables})

        def plan(arrays: Arrays) -> None:
            device.write(tables, arrays["block_tables"] + first)
            for name, blocks in far.items():
                device.write(blocks[first:], arrays[name])
            call.plan(arrays)

        return Call(call.run, plan)
