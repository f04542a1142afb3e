"""The bundled sampler's slices: how many thread blocks they make, and that they change no token."""

import json
import math

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32, int32
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.dry_run import Launches, Weightless
from cupyengine.ops.small.sampler import SETTINGS, SamplerSpec, sample
from cupyengine.registry.discovery import Registry
from cupyengine.variant import Limits
from tests.commands import ROOT
from tests.tiny import FIXTURES

LENGTH = 30
CHOICES = {
    "temperature": [0, 0.3, 0.7, 1, 1, 1.5, 1000],
    "top_k": [0, 0, 0, 1, 5, 50, 1000, 5000],
    "top_p": [1, 1, 0.01, 0.5, 0.9, 0.999],
    "min_p": [0, 0, 0, 0.001, 0.2, 1],
    "repetition_penalty": [1, 1, 1, 1.3],
    "presence_penalty": [0, 0, 0, 0.6],
    "frequency_penalty": [0, 0, 0, -0.3],
}


def random_rows(rng, spec, rows):
    """Flat and peaked rows, some of them full of ties or of banned tokens, each with settings of its own."""
    settings = np.zeros(rows, SETTINGS)
    for name, values in CHOICES.items():
        settings[name] = rng.choice(values, rows)
    settings["stream"] = rng.integers(0, 2**64, rows, np.uint64)
    settings["seat"], settings["prompt_len"] = np.arange(rows), 10
    logits = rng.standard_normal((rows, spec.vocab_size)) * rng.choice([0.01, 1, 3, 10], (rows, 1))
    logits += rng.choice([0, -1, 20], (rows, 1))
    logits[::3] = logits[::3].round()
    logits[::5, ::2] = -np.inf
    likely = np.argsort(logits, axis=1)[:, -20:]
    history = np.take_along_axis(likely, rng.integers(0, 20, (rows, LENGTH + 1)), axis=1)
    return logits.astype(spec.dtype), settings, history.astype(int32)


def tokens(variant, device, spec, logits, settings, history, at_once):
    rows = len(logits)
    sampler = variant(device, spec, Limits(max_num_seqs=at_once))
    words, lengths = settings.view(int32).reshape(rows, -1), np.full(rows, LENGTH, int32)
    by_row = [*map(device.to_device, (logits, words, lengths))]
    history, out = device.to_device(history), device.empty(rows, int32)
    for start in range(0, rows, at_once):
        part = slice(start, start + at_once)
        sampler.run(*(array[part] for array in by_row), history, out[part])
    return device.to_host(out).tolist()


@pytest.mark.parametrize("spec", [SamplerSpec(float16, 8200), SamplerSpec(float32, 8200)], ids=str)
def test_the_tokens_are_the_references_however_a_row_is_sliced(registry, device, spec):
    logits, settings, history = drawn = random_rows(np.random.default_rng(0), spec, 64)
    expected = [sample(*row) for row in zip(logits, settings, history[:, :LENGTH], strict=True)]
    for at_once in (4, 64):
        assert tokens(registry.named("sampler", "kernel"), device, spec, *drawn, at_once) == expected


def test_the_tokens_are_those_of_the_first_release(cpu):
    registry, spec = Registry([FIXTURES / "first_release/plugins/old_sampler.py"]), SamplerSpec(float32, 8200)
    drawn = random_rows(np.random.default_rng(1), spec, 256)
    new, old = (
        tokens(registry.named("sampler", name), cpu, spec, *drawn, 8) for name in ("kernel", "old_sampler")
    )
    assert new == old


@pytest.mark.parametrize("shape", sorted(ROOT.glob("configs/shapes/*")), ids=lambda path: path.name)
def test_every_launch_has_120_thread_blocks_on_an_h100(registry, monkeypatch, shape):
    grids, card = [], Weightless(90)
    card.capabilities = CARDS[90]
    monkeypatch.setattr(Launches, "launch", lambda self, grid, *rest: grids.append(math.prod(grid)))
    spec = SamplerSpec(bfloat16, json.loads((shape / "config.json").read_text())["vocab_size"])
    sampler = registry.named("sampler", "kernel")(card, spec, Limits(max_num_seqs=256))
    logits, words = card.empty((256, spec.vocab_size), bfloat16), card.empty((256, 12), int32)
    for rows in range(1, 257):
        sampler.run(logits[:rows], words, words, words, words)
    assert len(grids) == 3 * 256 and min(grids) >= 120
