"""Names the cause of a wrong result, by finding a well-known mistake that gives the very same one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from cupyengine.device import Device, HostArray
from cupyengine.errors import InputError
from cupyengine.lab.compare import matches
from cupyengine.lab.trial import Trial
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.base import wide
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.ops.cases.base import Arrays, Case, normal
from cupyengine.ops.cases.conv1d import Conv1dCase
from cupyengine.ops.conv1d import correlate
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry

FLIPPED = "the filter is flipped: output i is the sum of filter[k] * input[i + k]"


@dataclass(frozen=True)
class _Probe(AttentionCase):
    """Every row of the pool holds numbers, so that each mistake gives a result of its own, and not NaN."""

    def arrays(self, rng: np.random.Generator) -> Arrays:
        arrays = super().arrays(rng)
        return arrays | {name: normal(rng, arrays[name].shape, self.spec.dtype) for name in _POOLS}


_POOLS = ("k_blocks", "v_blocks")


@dataclass(frozen=True)
class _Attention:
    """Attention by the book, with each step open to a mistake."""

    spec: AttentionSpec
    keys: Callable[[int, int], tuple[int, int]]
    """From a query's position and its sequence's length: the first key that it sees, and the end."""
    scale: float
    blocks: Callable[[HostArray, HostArray], HostArray] = lambda table, index: table[index]
    interleaved_heads: bool = False

    def __call__(self, arrays: Arrays) -> HostArray:
        spec, q = self.spec, wide(arrays["q"])
        out, heads = np.zeros(q.shape), np.arange(spec.num_heads)
        kv_heads = heads % spec.num_kv_heads if self.interleaved_heads else heads // spec.group
        for token, (seq, position) in enumerate(zip(arrays["token_seqs"], arrays["positions"], strict=True)):
            first, end = self.keys(int(position), int(arrays["kv_lens"][seq]))
            index, rows = np.divmod(np.arange(max(first, 0), end), spec.block_size)
            blocks = self.blocks(arrays["block_tables"][seq], index) % len(arrays["k_blocks"])
            k, v = (wide(arrays[name][blocks, :, rows])[:, kv_heads] for name in _POOLS)
            weights = np.exp(np.einsum("hd,khd->kh", q[token], k) * self.scale)
            out[token] = np.einsum("kh,khd->hd", weights / weights.sum(0), v)
        return out


def _attention_mistakes(spec: AttentionSpec) -> Iterator[tuple[str, _Attention]]:
    def first(position: int) -> int:
        return position - spec.window + 1 if spec.window else 0

    right, size = _Attention(spec, lambda at, _: (first(at), at + 1), spec.scale), spec.block_size
    ahead = "the causal mask is off by one: a query sees the key after its own"
    seen: list[tuple[str, Callable[[int, int], tuple[int, int]]]] = [
        (ahead, lambda at, _: (first(at), at + 2)),
        (ahead, lambda at, length: (first(at), min(at + 2, length))),
        ("the causal mask is off by one: a query misses its own key", lambda at, _: (first(at), at)),
        ("there is no causal mask: a query sees later keys", lambda at, length: (first(at), length)),
        ("the last block, which is partly filled, is dropped", lambda at, _: (first(at), at // size * size)),
        ("the last block is read past the length", lambda at, _: (first(at), (at // size + 1) * size)),
        ("the sliding window is ignored", lambda at, _: (0, at + 1)),
        ("the sliding window is one key too long", lambda at, _: (first(at) - 1, at + 1)),
        ("the first key is dropped", lambda at, _: (max(first(at), 0) + 1, at + 1)),
    ]
    yield from ((cause, replace(right, keys=keys)) for cause, keys in seen)
    ignored = "the block table is ignored: a sequence's blocks are taken to be consecutive"
    yield ignored, replace(right, blocks=lambda table, index: index)
    yield ignored, replace(right, blocks=lambda table, index: table[0] + index)
    yield "the scores are not scaled by 1 / sqrt(head_dim)", replace(right, scale=1)
    yield (
        "the scores are scaled by 1 / sqrt(head_dim), not by spec.scale",
        replace(right, scale=spec.head_dim**-0.5),
    )
    if spec.sinks:
        yield "the sinks are ignored: a query sees its window alone", right
    interleaved = "head h reads KV head h % num_kv_heads, but must read h / group"
    yield interleaved, replace(right, interleaved_heads=True)


def diagnose(registry: Registry, choice: Choice, device: Device, failed: Case) -> str | None:
    """Runs the variant once more. None if its result is that of no known mistake."""
    case = failed
    if isinstance(failed, AttentionCase) and not failed.spec.kv_format:
        size, spec = failed.spec.block_size, failed.spec
        blocks = max(spec.window // size + 2, 2)
        lengths = (blocks * size + size - 1, (blocks + 1) * size + size - 2)
        case = _Probe(spec, lengths, () if choice.variant.decode_only else (3, 2))
    elif not isinstance(failed, Conv1dCase):
        return None
    try:
        with device.active():
            trial = Trial(registry, choice, device, case)
            trial.call.run()
            got, arrays = device.to_host(trial.buffers["out"]), trial.arrays
    except InputError:
        return None
    if matches(got, case.expected(arrays)["out"]):
        return None
    if isinstance(case, Conv1dCase):
        return FLIPPED if matches(got, correlate(case.spec, arrays["x"], arrays["taps"][::-1])) else None
    with np.errstate(all="ignore"):
        return next(
            (why for why, wrong in _attention_mistakes(case.spec) if matches(got, wrong(arrays))), None
        )
