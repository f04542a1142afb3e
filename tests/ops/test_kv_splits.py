"""Plans for split-KV decode: their balance, their size, and what a sequence's cuts depend on."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, int32
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.lab.compare import compare
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.batch import Batch
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.kv_splits import KvSplits
from cupyengine.variant import Limits
from tests.ops.test_attention_faults import make_batch, run

LLAMA_8B = AttentionSpec(bfloat16, 32, 8, 128)


class Item(NamedTuple):
    range: int
    seq: int
    token: int
    queries: int
    start: int
    end: int


def items_of(splits, batch):
    """As `ItemWalk` reads them from the plan."""
    splits.plan(batch)
    batch.upload.send()
    plan, items = splits.arguments(batch)[0], []
    count, units, spans_at, _, *firsts = words = splits._device.to_host(plan).tolist()
    for number in range(count):
        for at in itertools.count(spans_at + 8 * firsts[number], 8):
            seq, token, queries, kv_len, first_key, unit, length, end = words[at : at + 8]
            start, stop = (
                min(first_key + max(cut * units - (end - length), 0) * unit, kv_len)
                for cut in (number, number + 1)
            )
            items.append(Item(number, seq, token, queries, start, stop))
            if end >= (number + 1) * units:
                break
    return items


def planner(spec=LLAMA_8B, chunk=None, max_model_len=131072, **options):
    """For 33 ranges at a time."""
    device, limits = CpuDevice(poison=False), Limits(max_model_len=max_model_len)
    return KvSplits(device, spec, limits, 4, 264, chunk, **options), Batch(device, limits)


def planned(splits, batch, kv_lens, query_lens=None, padded_tokens=0):
    batch.set_lengths(
        np.array(query_lens or [1] * len(kv_lens), int32), np.array(kv_lens, int32), padded_tokens
    )
    return items_of(splits, batch)


def test_a_long_context_costs_a_fixed_chunk_no_more_upload_or_workspace():
    def costs(max_model_len):
        (splits, batch), written = planner(chunk=128, max_model_len=max_model_len), []
        write = splits._device.write
        splits._device.write = lambda array, host: written.append(host.nbytes) or write(array, host)
        planned(splits, batch, [100, 3000])
        return sum(written), sum(array.nbytes for array in splits.arguments(batch)[1:])

    assert costs(8192) == costs(40960) == costs(131072)
    assert costs(8192)[0] < 8192


@pytest.mark.parametrize(
    "options", [{}, {"equal_ranges": True}, {"chunk": 128}], ids=["chunks", "equal", "fixed"]
)
@pytest.mark.parametrize(
    "lengths",
    [[0, 1, 8192, 8193, 0, 131072, 100_001, 0], [131072] * 256, [5, 300, 0], [8000] + [3] * 255, [2048] * 33],
    ids=["mixed", "longest", "short", "one long", "a range each"],
)
def test_items_cover_each_key_once(lengths, options):
    splits, batch = planner(**options)
    items = planned(splits, batch, lengths)
    assert [seq for seq, _ in itertools.groupby(item.seq for item in items)] == list(range(len(lengths)))
    for seq, group in itertools.groupby(items, lambda item: item.seq):
        own = list(group)
        assert [*(item.start for item in own), lengths[seq]] == [0, *(item.end for item in own)]
        assert not any(item.start % options.get("chunk", 16) for item in own if item.start < item.end)
        assert len(own) <= 64
    if not options:  # a kernel may then serve a single item in each thread block
        assert len(items) == items[-1].range + 1 <= splits.grid(batch) // 8


@pytest.mark.parametrize("skewed", [False, True], ids=["equal", "skewed"])
@pytest.mark.parametrize("seqs", [1, 17, 133])
@pytest.mark.parametrize("shape", [(32, 8, 128), (32, 8, 64), (16, 8, 128), (9, 3, 64)], ids=str)
def test_no_resident_thread_block_of_an_h100_has_a_tenth_more_keys_than_the_mean(
    registry, shape, seqs, skewed
):
    """From 256 keys for each of them on. Two fit on a multiprocessor, or three at head size 64."""
    spec, limits = AttentionSpec(bfloat16, *shape), Limits(max_model_len=2**20, max_num_seqs=seqs)
    card = DryRun(90)
    card.capabilities = CARDS[90]
    flash = registry.named("attention", "flash")(card, spec, limits)
    batch, resident = Batch(card, limits), 132 * (3 if spec.head_dim == 64 else 2)
    shares = 1 / (1 + skewed * np.arange(seqs))
    least = max(256 * resident / spec.num_kv_heads / shares.sum(), 64 / shares[-1])  # and 64 in a sequence
    worst = 0
    for longest in np.geomspace(least, 16 * least, 25):
        lengths = np.ceil(longest * shares).astype(int).tolist()
        items = planned(flash.splits, batch, lengths)
        assert flash.splits.grid(batch) <= resident
        owners = [item.range % (flash.splits.grid(batch) // spec.num_kv_heads) for item in items]
        busiest = np.bincount(owners, [item.end - item.start for item in items]).max()
        worst = max(worst, busiest / (sum(lengths) * spec.num_kv_heads / resident))
    print(f"at most {worst:.3f} times the mean")
    assert worst <= 1.1


@pytest.mark.parametrize("lengths", [[700, 30], [4000, 200, 17], [4224], [9000, 1, 777]], ids=str)
def test_padding_moves_no_cut_and_waits_in_no_line(lengths):
    splits, batch = planner(equal_ranges=True)
    plain, ones = planned(splits, batch, lengths), [1] * len(lengths)
    assert planned(splits, batch, lengths + [0] * 29, ones + [0] * 29, padded_tokens=64) == plain
    padded = planned(splits, batch, lengths + [0] * 29)
    assert padded[: len(plain)] == plain
    assert len({item.range for item in padded[len(plain) - 1 :]}) == 1 + 29


def test_drafts_share_an_item_as_far_as_it_has_rows():
    splits, batch = planner(
        AttentionSpec(bfloat16, 32, 8, 128, decode_queries=6), queries=4, equal_ranges=True
    )
    items = planned(splits, batch, [50, 60, 70, 80], [6, 7, 1, 4])
    assert [(item.seq, item.token, item.queries, item.end) for item in items] == [
        (0, 0, 4, 48),
        (0, 4, 2, 50),
        (2, 13, 1, 70),
        (3, 14, 4, 80),
    ]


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
