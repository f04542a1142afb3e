"""Per-block memory for attention variants, and `quest`, which is built on it."""

import math

import numpy as np
import pytest

from cupyengine.device import float32
from cupyengine.lab.compare import Mismatch, compare
from cupyengine.lab.trial import Trial, check_case
from cupyengine.models.attention_pair import AttentionPair
from cupyengine.ops.attention import AttentionSpec, ReferenceAttention
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.plugin import Plane, hookimpl
from cupyengine.registry.choice import Choice
from cupyengine.variant import Limits
from tests.tiny import expected_rows, greedy, tiny_llm, tokens_of

SPEC = AttentionSpec(float32, 15, 5, 64)


class Mirror(ReferenceAttention):
    """Attends to a copy of the keys that it keeps in the blocks, row by row."""

    name = "mirror"

    @property
    def block_planes(self):
        return {"mirror": Plane(float32, (self.spec.num_kv_heads, self.spec.block_size, self.spec.head_dim))}

    def update_planes(self, batch, k_blocks, v_blocks):
        plane, read = batch.layer.planes["mirror"], self.device.to_host
        mirror = read(plane)
        blocks, rows = np.divmod(read(batch.slots[: batch.num_tokens]), self.spec.block_size)
        mirror[blocks, :, rows] = read(k_blocks)[blocks, :, rows]
        self.device.write(plane, mirror)

    def run(self, batch, q, k_blocks, v_blocks, out):
        super().run(batch, q, batch.layer.planes["mirror"], v_blocks, out)


class ForgetsPrompts(Mirror):
    def update_planes(self, batch, k_blocks, v_blocks):
        if batch.decode_only:
            super().update_planes(batch, k_blocks, v_blocks)


@hookimpl
def cupyengine_variants():
    return [Mirror]


def test_a_copy_on_write_copies_the_planes():
    rows = expected_rows()
    llm = tiny_llm(plugins=[__file__], attention={"decode": "mirror", "prefill": "auto"})
    outputs = llm.generate([row["prompt"] for row in rows], greedy(len(rows[0]["output"]), n=3))
    assert [[each.token_ids for each in output.outputs] for output in outputs] == [
        [row["output"]] * 3 for row in rows
    ]


def test_a_check_fills_the_planes_as_an_engine_would(registry, cpu):
    case = AttentionCase(SPEC, (1, 17, 600))
    check_case(registry, Choice(Mirror), cpu, case)
    with pytest.raises(Mismatch, match="not finite"):
        check_case(registry, Choice(ForgetsPrompts), cpu, case)


def test_two_variants_cannot_share_a_plane(cpu):
    with pytest.raises(ValueError, match="asks for a plane 'mirror'"):
        AttentionPair(SPEC, *(kind(cpu, SPEC, Limits()) for kind in (Mirror, ForgetsPrompts))).planes()


def quest_by_the_book(arrays, fraction, min_blocks):
    """Each head's bound as the paper writes it, and a sort."""
    out = np.zeros(arrays["q"].shape)
    for seq, length in enumerate(arrays["kv_lens"]):
        table = arrays["block_tables"][seq, : math.ceil(length / 16)]
        for kv_head in range(5):
            q = arrays["q"][seq, 3 * kv_head : 3 * kv_head + 3].astype(float)
            k, v = (
                np.split(arrays[name][table, kv_head].reshape(-1, 64)[:length], range(16, length, 16))
                for name in ("k_blocks", "v_blocks")
            )
            bounds = np.array([np.maximum(q * each.min(0), q * each.max(0)).sum() for each in k])
            bounds[[0, -1]] = np.inf
            best = np.argsort(-bounds, kind="stable")[: max(math.ceil(fraction * len(k)), min_blocks)]
            weights = np.exp(q @ np.concatenate([k[i] for i in best]).T / 8)
            values = np.concatenate([v[i] for i in best])
            out[seq, 3 * kv_head : 3 * kv_head + 3] = weights / weights.sum(1, keepdims=True) @ values
    return out


class Tied(AttentionCase):
    def arrays(self, rng):
        arrays = super().arrays(rng)
        return arrays | {"k_blocks": np.where(np.isnan(arrays["k_blocks"]), arrays["k_blocks"], 1)}


@pytest.mark.parametrize("kind", [AttentionCase, Tied])
@pytest.mark.parametrize(("fraction", "min_blocks"), [(0.25, 4), (0.01, 2), (0.75, 2)])
def test_quest_reads_the_blocks_with_the_best_bounds(registry, device, kind, fraction, min_blocks):
    choice = Choice(registry.named("attention", "quest"), {"fraction": fraction, "min_blocks": min_blocks})
    trial = Trial(registry, choice, device, kind(SPEC, (1, 33, 64, 65, 2500)))
    trial.call.run()
    compare(
        "out", device.to_host(trial.buffers["out"]), quest_by_the_book(trial.arrays, fraction, min_blocks)
    )


def with_quest(engine=None, **options):
    attention = {"decode": {"name": "quest", "min_blocks": 2, "dense_layers": 0} | options, "prefill": "auto"}
    return tiny_llm(attention=attention, block_size=4, **engine or {})


@pytest.mark.parametrize("options", [{"fraction": 1}, {"dense_layers": 2}], ids=str)
def test_quest_with_room_for_every_block_gives_transformers_tokens(options):
    rows = expected_rows()
    outputs = with_quest(**options).generate([row["prompt"] for row in rows], greedy(len(rows[0]["output"])))
    assert tokens_of(outputs) == [row["output"] for row in rows]


def test_quest_is_the_same_through_forks_and_prefix_hits():
    def logprobs(llm, n=1):
        (output,) = llm.generate([prompt], greedy(12, n=n, logprobs=0))
        return [
            [step[token].logprob for token, step in zip(each.token_ids, each.logprobs, strict=True)]
            for each in output.outputs
        ]

    # In chunks of 10 and with a fork, the last of its 31 tokens is a query on its own, as in decode.
    prompt = np.random.default_rng(0).integers(3, 90, 31).tolist()
    (alone,) = logprobs(with_quest({"allocator": "paged", "max_num_batched_tokens": 10}, fraction=0.4))
    assert not np.allclose(alone, logprobs(tiny_llm(block_size=4)), atol=1e-2)
    shared = with_quest({"allocator": "radix"}, fraction=0.4)
    for _ in range(2):
        np.testing.assert_allclose(logprobs(shared, n=3), [alone] * 3, atol=1e-4)
    assert shared.stats()["cached_tokens"] >= 28


def test_the_planes_count_toward_a_blocks_size():
    """Two bounds beside four keys and four values."""
    plain, quest = (llm.stats()["kv_bytes_per_token"] for llm in (tiny_llm(block_size=4), with_quest()))
    assert quest == plain * 10 / 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fraction": 0}, "fraction must be"),
        ({"min_blocks": 1}, "min_blocks must be"),
        ({"dense_layers": "2"}, "dense_layers must be"),
    ],
)
def test_quest_refuses_a_bad_option(options, message):
    with pytest.raises(ValueError, match=message):
        with_quest(**options)
