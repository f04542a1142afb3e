"""The option `dependent_launch`."""

import pytest

from cupyengine import SamplingParams
from cupyengine.device.detect import no_dependent_launch
from cupyengine.errors import InputError
from tests.tiny import expected_rows, tiny_llm


def test_it_changes_no_token_or_log_probability(device):
    if why := no_dependent_launch(device) or (not device.capabilities.cupy and "kernels never overlap here"):
        pytest.skip(why)
    prompts = [row["prompt"] for row in expected_rows()[:2]]
    params = SamplingParams(temperature=1, top_p=0.9, seed=0, max_tokens=4, ignore_eos=True, logprobs=1)
    on, off = (tiny_llm(device=device.name, dtype="auto", dependent_launch=flag) for flag in (True, False))
    assert on.generate(prompts, params) == off.generate(prompts, params)
    assert on.stats()["graph_replays"] and on.stats()["options"]["dependent_launch"]

    def early(llm):
        kernels = llm._loaded.runner.device._kernels.values()
        return {
            kernel.source.path.parent.name
            for kernel in kernels
            if "DEPENDENT_LAUNCH" in kernel.source.defines
        }

    assert early(on) >= {"unpack", "embedding", "linear", "attention", "sampler", "logprobs"} and not early(
        off
    )


def test_a_card_that_lacks_it_is_named(gpu):
    with pytest.raises(InputError, match=r"dependent_launch: it needs sm_90 or later, and .*T4.* is sm_75"):
        tiny_llm(device="cuda:1", dtype="auto", dependent_launch=True)
