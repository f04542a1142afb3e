"""Log-probabilities of sampled tokens and of prompts. Only steps that want them pay for them."""

from collections.abc import Callable

import numpy as np

from cupyengine.config.sampling_params import MAX_LOGPROBS
from cupyengine.device import Array, HostArray, float32, int32
from cupyengine.engine.outputs import Logprob, TokenLogprobs
from cupyengine.engine.request import Sequence
from cupyengine.models.decoder import Decoder
from cupyengine.models.op_factory import OpFactory
from cupyengine.ops.small.logprobs import Logprobs
from cupyengine.ops.small.sampler import SamplerSpec

Scores = Callable[[int, int, int], TokenLogprobs]
"""From (row, its token, how many of the likeliest are wanted)."""


class Scorer:
    def __init__(self, factory: OpFactory, model: Decoder) -> None:
        self._device, self._model = factory.device, model
        spec, rows = SamplerSpec(factory.dtype, model.vocab_size), factory.max_sampled_rows
        self._operation: Logprobs = factory.operation("logprobs", spec, rows=rows)
        self._ids = factory.device.empty(rows * (1 + MAX_LOGPROBS), int32)
        self._values = factory.device.empty(rows * (1 + MAX_LOGPROBS), float32)
        self._targets = factory.device.empty(rows, int32)

    def score(self, logits: Array, tokens: Array, most: int) -> Callable[[], Scores]:
        """Queues the work. Calling the result waits for it."""
        shape = (len(logits), 1 + min(most, self._model.vocab_size))
        ids, values = (array[: shape[0] * shape[1]].reshape(shape) for array in (self._ids, self._values))
        self._operation.run(logits, tokens, ids, values)
        read_ids, read_values = self._device.read(ids), self._device.read(values)
        return lambda: _scores(read_ids(), read_values())

    def score_prompt(self, seq: Sequence, hidden: Array, start: int, logits: Array) -> None:
        """Extends the request's list with what these hidden states, from position `start` on, predict."""
        known, wanted = seq.request.prompt_logprobs, seq.request.params.prompt_logprobs
        assert known is not None and wanted is not None
        end = min(start + len(hidden), seq.prompt_len - 1)
        while start <= (position := len(known) - 1) < end:
            targets = seq.tokens[position + 1 : min(position + len(logits), end) + 1]
            rows = len(targets)
            self._device.write(self._targets[:rows], np.ascontiguousarray(targets))
            self._model.head.run(False, hidden[position - start :][:rows], logits[:rows])
            scores = self.score(logits[:rows], self._targets, wanted)()
            known += [scores(row, token, wanted) for row, token in enumerate(targets.tolist())]


def _scores(id_array: HostArray, value_array: HostArray) -> Scores:
    ids, values = id_array.tolist(), value_array.tolist()

    def at(row: int, token: int, wanted: int) -> TokenLogprobs:
        found = {token: Logprob(values[row][0], ids[row][0])}
        for rank in range(1, min(wanted + 1, len(ids[row]))):
            found.setdefault(ids[row][rank], Logprob(values[row][rank], rank))
        return found

    return at
