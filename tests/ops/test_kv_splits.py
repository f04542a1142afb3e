"""Plans for a fixed chunk: their size at long contexts, and their independence of the batch."""

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, int32
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.lab.compare import compare
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.kv_splits import KvSplits
from cupyengine.variant import Limits
from tests.ops.test_attention_faults import make_batch, run


def planned(lengths, max_model_len):
    """The items, the bytes that the step uploads, and those of the workspace."""
    device, limits, written = CpuDevice(poison=False), Limits(max_model_len=max_model_len), []
    splits = KvSplits(device, AttentionSpec(bfloat16, 32, 8, 128), limits, 4, 264, 128)
    batch, write = Batch(device, limits), device.write
    device.write = lambda array, host: written.append(host.nbytes) or write(array, host)
    batch.set_lengths(np.ones(len(lengths), int32), np.array(lengths, int32))
    splits.plan(batch)
    batch.upload.send()
    table, *workspace = splits.arguments(batch)
    rows = device.to_host(table)
    return rows[1 : 1 + rows[0, 0]], sum(written), sum(array.nbytes for array in workspace)


def test_a_long_context_costs_no_more_upload_or_workspace():
    costs = [planned([100, 3000], length)[1:] for length in (8192, 40960, 131072)]
    assert costs[0] == costs[1] == costs[2]
    assert costs[0][0] < 8192


@pytest.mark.parametrize("lengths", [[0, 1, 8192, 8193, 131072, 100_001], [131072] * 256])
def test_items_cover_each_key_once(lengths):
    items = planned(lengths, 131072)[0]
    items = items[items[:, 7].argsort()]
    assert items[:, 7].tolist() == list(range(len(items)))
    for seq, length in enumerate(lengths):
        own = items[items[:, 0] == seq]
        assert [*own[:, 5], length] == [0, *own[:, 6]]
        assert not (own[:, 5] % 128).any()
        assert (own[:, 3] == len(own)).all()
        assert len(own) <= 64


@pytest.mark.parametrize("name", ["split_kv", "flash"])
def test_a_sequence_of_doubled_chunks_is_the_same_alone(registry, device, name):
    case = AttentionCase(AttentionSpec(float16, 6, 2, 64), (4200, 70))
    arrays, limits = case.arrays(np.random.default_rng(0)), Limits(16, 0, 4200, 2, 2)
    attention = registry.named("attention", name)(device, case.spec, limits, chunk=64)
    q, k, v = (device.to_device(arrays[key]) for key in ("q", "k_blocks", "v_blocks"))
    lengths, tables = arrays["kv_lens"], arrays["block_tables"]
    both = run(device, attention, make_batch(device, limits, [1, 1], lengths, tables), q, k, v)
    compare("out", both, case.expected(arrays)["out"])
    for seq in range(2):
        batch = make_batch(device, limits, [1], lengths[[seq]], tables[[seq, seq]])
        np.testing.assert_array_equal(run(device, attention, batch, q[seq : seq + 1], k, v)[0], both[seq])
