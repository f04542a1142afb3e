"""Times the host's share of a decode step: all of the real step but the graph's replay."""

import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.config.schema import Count
from cupyengine.device import Device, Graph, int32
from cupyengine.engine.build import load
from cupyengine.engine.request import Request
from cupyengine.errors import InputError, unknown
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, SuiteKind, VariantUnderTest
from cupyengine.lab.bench.kinds.whole_engine import OURS
from cupyengine.lab.bench.suites.axes import Axes
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.rounds import on_host

_STEPS_PER_ROUND = 4  # few enough that the sequences outlast all the rounds
_STEPS = 400  # at least this many calls pass before the batch has to be set up again
_VOCAB = 4096
# The host's work does not depend on the model's size, and a small model keeps the cache small.
_SHAPE = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": _VOCAB,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "max_position_embeddings": 2**17,
    "eos_token_id": 0,
}


class HostStepAxes(Axes):
    batch: Annotated[Count, Field(le=256)] = 1
    context: Annotated[Count, Field(le=2**14)] = 500

    named = ("batch", "context")


class HostSteps(SuiteKind):
    axes = HostStepAxes
    runs_kernels = False

    def names(self) -> list[str]:
        return [OURS]

    def validate(self, tested: VariantUnderTest) -> None:
        if tested != VariantUnderTest(OURS):
            raise InputError(unknown("host_step variant", tested.label, self.names()))

    def measure(
        self, bench: Bench, axes: HostStepAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        timer = InterleavedTimer()
        with timer.judging(OURS):
            timed = on_host(_stepper(axes.batch, axes.context, bench.device), _STEPS_PER_ROUND)
            timed.round()
            timer.add(OURS, timed)
        timer.run(bench.budget)
        for measured in timer.measured().values():
            measured.details.update(timing="host")
        return timer.outcomes


def _stepper(batch: int, context: int, device: Device) -> Callable[[], object]:
    """
    One call is one real step of `batch` sequences of about `context` tokens: scheduling with the default
    allocator, `plan`, packing, the upload, reading the tokens back, stop checks and detokenising.
    """
    with tempfile.TemporaryDirectory() as folder:
        _write_model(Path(folder))
        longest = context + _STEPS + batch * context // 8192 + 32  # the first decode while the last prefill
        options = Options(
            model=folder,
            load_format="dummy",
            linear="skinny",
            max_num_seqs=batch,
            max_model_len=longest,
            num_blocks=batch * (longest // 16 + 1),
        )
        loaded = load(options, device)
    engine, runner, rng = loaded.engine, loaded.runner, np.random.default_rng(0)
    skipped = Graph(runner.device, lambda: None, 0)
    runner.compute = lambda graphed: None  # type: ignore[method-assign]  # prompts are skipped as well
    runner.graphs.replay = lambda shape, compute: skipped.replay()  # type: ignore[method-assign]
    runner.device.write(runner.tokens, rng.integers(1, _VOCAB, batch, int32))
    requests: list[Request] = []
    left = 0

    def step() -> object:
        nonlocal requests, left
        if not left:
            for request in requests:
                engine.abort(request)
            # Lengths differ, so that sequences cross into new blocks at different steps.
            prompts = [rng.integers(1, _VOCAB, context + index % 16) for index in range(batch)]
            requests = [engine.prepare(prompt, SamplingParams(max_tokens=None)) for prompt in prompts]
            for request in requests:
                engine.submit(request)
            while not requests[-1].sequences[0].output:
                engine.step()
            left = min(request.max_tokens - len(request.sequences[0].output) for request in requests) - 2
        left -= 1
        return engine.step()

    step()
    return step


def _write_model(folder: Path) -> None:
    vocab = {f"word{token}": token for token in range(_VOCAB)}
    model = {"type": "WordLevel", "vocab": vocab, "unk_token": "word0"}
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    (folder / "config.json").write_text(json.dumps(_SHAPE))
