"""The requests that whole-engine and allocator suites serve, and the figures that they report."""

import re
import statistics
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, PlainValidator, model_validator

from cupyengine.config.options import BatchSize
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.config.schema import Count
from cupyengine.engine.engine import Engine
from cupyengine.errors import OptionError, shorten
from cupyengine.lab.bench.suites.axes import Axes, SizeOrZero
from cupyengine.lab.compare import Mismatch

Requests = list[tuple[list[int], int]]
"""Each prompt, and how many tokens to generate for it."""

_LONGEST = 2**20
_MOST_TOKENS = 2**25


def _bounds(lengths: int | str) -> tuple[int, int]:
    low, _, high = str(lengths).partition("-")
    return int(low), int(high or low)


def _lengths(value: Any) -> int | str:
    if re.fullmatch(r"[0-9]{1,7}(-[0-9]{1,7})?", text := str(value).replace(" ", "")):
        low, high = _bounds(text)
        if 1 <= low <= high <= _LONGEST:
            return low if low == high else f"{low}-{high}"
    raise ValueError(
        f"must be a length from 1 to {_LONGEST:,}, or a range such as 100-1024, not {shorten(value)}"
    )


Lengths = Annotated[Any, PlainValidator(_lengths)]


class WorkloadAxes(Axes):
    """The axes that describe a set of requests: their number, lengths and shared prefixes."""

    requests: Annotated[Count, Field(le=2**16)] = 1
    prompt: Lengths = 32
    output: Lengths = 32
    shared: SizeOrZero = 0
    """The tokens of a shared prefix, which comes before the prompt."""
    prefixes: BatchSize = 1
    """How many different ones there are."""
    max_num_seqs: BatchSize = 256

    @property
    def longest(self) -> int:
        return self.shared + _bounds(self.prompt)[1] + _bounds(self.output)[1]

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if (total := max(self.requests, self.prefixes) * self.longest) > _MOST_TOKENS:
            raise OptionError(
                ("requests",), f"they hold up to {total:,} tokens; the limit is {_MOST_TOKENS:,}"
            )
        return self

    def draw(self, vocab_size: int, seed: int) -> Requests:
        """The lengths are the same for every seed. The tokens are not, so no round hits an earlier one."""
        shapes, tokens = np.random.default_rng(0), np.random.default_rng([1, seed])
        prompts = shapes.integers(*_bounds(self.prompt), self.requests, endpoint=True).tolist()
        outputs = shapes.integers(*_bounds(self.output), self.requests, endpoint=True).tolist()
        prefixes = tokens.integers(vocab_size, size=(self.prefixes, self.shared)).tolist()
        picks = shapes.integers(self.prefixes, size=self.requests)
        return [
            (prefixes[pick] + tokens.integers(vocab_size, size=prompt).tolist(), output)
            for pick, prompt, output in zip(picks, prompts, outputs, strict=True)
        ]


def serve(engine: Engine, requests: Requests, temperature: float = 0, top_p: float = 1) -> dict[str, Any]:
    """Past every EOS. Returns the figures of these requests alone."""
    engine.take_stats()
    by_length = {
        output: SamplingParams(temperature=temperature, top_p=top_p, max_tokens=output, ignore_eos=True)
        for output in {output for _, output in requests}
    }
    prepared = [engine.prepare(prompt, by_length[output]) for prompt, output in requests]
    for request in prepared:
        engine.submit(request)
    while engine.busy:
        engine.step()
    for request, (_, output) in zip(prepared, requests, strict=True):
        if request.error or (made := len(request.sequences[0].output)) != output:
            raise Mismatch(
                request.error or f"a request got {made} of its {output} tokens; raise max_model_len"
            )
    stats = engine.stats.as_dict()
    latencies = {
        f"{name}.{rank}": stats[name][rank] for name in ("ttft_s", "tpot_s") for rank in ("p50", "p99")
    }
    return latencies | {"hit_rate": stats["cached_tokens"] / stats["prompt_tokens"]}


def medians(rounds: Sequence[dict[str, Any]]) -> dict[str, float]:
    return {
        name: statistics.median(figures[name] for figures in rounds)
        for name, value in rounds[0].items()
        if value is not None
    }
