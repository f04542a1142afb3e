"""The sampler's support and distribution, against probabilities worked out by hand."""

import numpy as np
import pytest

from cupyengine.device import float32, int32
from cupyengine.ops.small.sampler import NOT_FINITE, SETTINGS, SamplerSpec
from cupyengine.variant import Limits

PROBABILITIES = np.array([0.05, 0.3, 0.1, 0.02, 0.25, 0.08, 0.2, 0.0])
CHI_SQUARE_999 = {1: 10.83, 2: 13.82, 3: 16.27, 6: 22.46}  # by degrees of freedom


@pytest.fixture(params=["kernel", "reference"])
def draw(request, registry, device):
    def draw(logits, rows, history=(0,), prompt_len=1, same_stream=False, **given):
        settings = np.zeros(rows, SETTINGS)
        for name, value in ({"temperature": 1, "top_p": 1, "repetition_penalty": 1} | given).items():
            settings[name] = value
        settings["seat"], settings["prompt_len"] = np.arange(rows), prompt_len
        settings["stream"] = (
            7 if same_stream else np.random.default_rng(0).integers(0, 2**64, rows, np.uint64)
        )
        lengths = np.arange(1, rows + 1) if same_stream else np.full(rows, len(history))
        tokens = np.zeros((rows, lengths.max() + 1), int32)
        tokens[:, : len(history)] = history
        spec = SamplerSpec(float32, len(logits))
        sampler = registry.named("sampler", request.param)(device, spec, Limits(max_num_seqs=rows))
        inputs = (
            np.tile(np.float32(logits), (rows, 1)),
            settings.view(int32).reshape(rows, -1),
            np.int32(lengths),
            tokens,
        )
        out = device.empty(rows, int32)
        sampler.run(*map(device.to_device, inputs), out)
        return device.to_host(out)

    return draw


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [0, 1, 2, 3, 4, 5, 6]),
        ({"same_stream": True}, [0, 1, 2, 3, 4, 5, 6]),  # one sequence, position after position
        ({"temperature": 2}, [0, 1, 2, 3, 4, 5, 6]),
        ({"top_k": 4}, [1, 2, 4, 6]),
        ({"top_p": 0.56}, [1, 4, 6]),  # 0.3 + 0.25 falls just short
        ({"top_p": 0.54}, [1, 4]),
        ({"min_p": 0.3}, [1, 2, 4, 6]),  # at least 0.09
        ({"top_k": 3, "top_p": 0.7}, [1, 4]),  # 0.55 of the 0.75 that top-k leaves
    ],
    ids=str,
)
def test_support_and_distribution(draw, settings, kept):
    with np.errstate(divide="ignore"):
        counts = np.bincount(draw(np.log(PROBABILITIES) + 1, 2000, **settings), minlength=8)
    assert counts.nonzero()[0].tolist() == kept
    weights = PROBABILITIES[kept] ** (1 / settings.get("temperature", 1))
    expected = 2000 * weights / weights.sum()
    assert ((counts[kept] - expected) ** 2 / expected).sum() < CHI_SQUARE_999[len(kept) - 1]


@pytest.mark.parametrize("temperature", [1e-4, 1e-20])
def test_a_tiny_temperature_is_greedy_with_no_nan(draw, temperature):
    assert set(draw([50, -80, 49.9, 50.01, 0, 0, 0, 0], 50, temperature=temperature, top_p=0.9)) == {3}


def test_the_lowest_token_wins_a_greedy_tie(draw):
    assert draw([-1, -0.0, 0, 0, -2, -2, -2, -2], 1, temperature=0) == [1]


@pytest.mark.parametrize(
    ("penalty", "winner"),
    [
        ({}, 0),
        ({"repetition_penalty": 2}, 3),  # 2.5, 3, 2.75 and 4
        ({"presence_penalty": 1.25}, 0),  # the prompt's token is spared
        ({"presence_penalty": -1}, 1),  # 5, 7 and 6.5
        ({"frequency_penalty": -1}, 2),  # 5, 7 and 7.5
    ],
    ids=str,
)
def test_penalties(draw, penalty, winner):
    logits = [5, 6, 5.5, 4, 0, 0, 0, 0] if penalty else [7, 6, 5.5, 4, 0, 0, 0, 0]
    assert draw(logits, 1, history=(0, 1, 2, 2), temperature=0, **penalty) == [winner]


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf])
def test_logits_that_are_not_finite_give_no_token(draw, bad):
    assert draw([1, 2, bad, 0, 0, 0, 0, 0], 1) == [NOT_FINITE]
