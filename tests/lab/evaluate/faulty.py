"""Attention that is wrong in decode steps alone, where scoring a prompt would never meet it."""

from dataclasses import replace

import numpy as np

from cupyengine.ops.attention import ReferenceAttention
from cupyengine.plugin import hookimpl


class TwoKeys(ReferenceAttention):
    name = "two_keys"
    decode_only = True
    approximate = True

    def __init__(self, device, spec, limits):
        super().__init__(device, replace(spec, window=2), limits)


class Overflows(ReferenceAttention):
    name = "overflows"

    def run(self, batch, q, k_blocks, v_blocks, out):
        super().run(batch, q, k_blocks, v_blocks, out)
        if batch.host_kv_lens[0] > 30:
            self.device.write(out, np.full(out.shape, np.nan, out.dtype))


@hookimpl
def cupyengine_variants():
    return [TwoKeys, Overflows]
