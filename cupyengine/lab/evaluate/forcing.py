"""Teacher forcing: a known text goes through the real engine as if the model had generated it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.device import HostArray
from cupyengine.engine.build import Loaded
from cupyengine.errors import InputError


class NotFinite(InputError):
    """The model's logits held NaN or an infinity."""


class Stopwatch:
    """An engine's clock that runs only during its steps, so that scoring does not count as its time."""

    def __init__(self) -> None:
        self._total = 0.0
        self._since: float | None = None

    def __call__(self) -> float:
        return self._total + (0 if self._since is None else time.perf_counter() - self._since)

    @contextmanager
    def running(self) -> Iterator[None]:
        self._since = time.perf_counter()
        try:
            yield
        finally:
            self._total, self._since = self(), None


def forced_logits(loaded: Loaded, tokens: Sequence[int], prefill: int, first: int = 1) -> Iterator[HostArray]:
    """
    Yields the logits that predict each of `tokens[first:]`, in float64. The first `prefill` tokens are a
    prompt. After that, each sampled token is replaced by the text's, and so has a decode step of its own.
    """
    engine, runner = loaded.engine, loaded.runner
    stopwatch = engine.clock = Stopwatch()
    prompt = list(tokens[: min(max(prefill, 1), len(tokens) - 1)])
    params = SamplingParams(max_tokens=len(tokens) - len(prompt), temperature=0, ignore_eos=True)
    if (room := engine.options["max_model_len"]) < len(tokens):  # `auto` is no more than the pool holds
        raise InputError(f"the KV cache holds {room:,} tokens, too few for {len(tokens):,}; raise num_blocks")
    request = engine.prepare(prompt, params)
    (seq,) = request.sequences
    seq.stepwise, seq.text = True, None  # it pauses after each token
    engine.submit(request)

    position, forced = first - 1, len(prompt)
    try:
        while engine.busy:
            with stopwatch.running():
                engine.step()
                with runner.device.active():
                    runner.device.to_host(runner.tokens)  # waits for the step
            for logits in _logits_from(loaded, position):
                if not np.isfinite(logits).all():
                    raise NotFinite(f"the logits at position {position:,} are not finite")
                position += 1
                yield logits
            if request.error:
                raise NotFinite(request.error)
            if engine.busy and len(seq) > forced:
                seq.replace_last(tokens[forced])
                engine.scheduler.resume(seq)
                forced += 1
    finally:
        engine.abort(request)


def _logits_from(loaded: Loaded, position: int) -> Iterator[HostArray]:
    """Of the last step's tokens, from this position on. A prompt's step computed only those of its last."""
    runner, batch = loaded.runner, loaded.runner.batch
    count, end = int(batch.host_query_lens[0]), int(batch.host_kv_lens[0])
    for start in range(position, end, len(runner.logits)):
        logits = runner.logits[: end - start]
        with runner.device.active():
            if not batch.decode_only:
                hidden = runner.model.hidden(count)[start - (end - count) :][: len(logits)]
                runner.model.head.run(False, hidden, logits)
            rows = runner.device.to_host(logits)
        yield from (row.astype(np.float64) for row in rows)
