from cupyengine.plugin import (
    Array,
    Device,
    Limits,
    Logprobs,
    SamplerSpec,
    Variant,
    ceil_div,
    hookimpl,
    vector_width,
)


class KernelLogprobs(Logprobs):
    """A pass over the row for each of the likeliest tokens."""

    name = "kernel"

    def __init__(self, device: Device, spec: SamplerSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        vector = vector_width(spec.dtype, spec.vocab_size)
        self.kernel = device.kernel(
            "logprobs/logprobs.cu", "rank_tokens", {"DTYPE": spec.dtype, "VECTOR": vector}, dependent=True
        )

    def run(self, logits: Array, tokens: Array, ids: Array, values: Array) -> None:
        rows, size = logits.shape
        self.kernel(
            rows, min(32 * ceil_div(size, 1024), 1024), logits, tokens, ids, values, size, ids.shape[1] - 1
        )


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelLogprobs]
