from cupyengine.plugin import (
    Array,
    Device,
    Limits,
    Sampler,
    SamplerSpec,
    Variant,
    ceil_div,
    float32,
    hookimpl,
    vector_width,
)


class KernelSampler(Sampler):
    """Radix cut-offs and Gumbel noise, with no sort."""

    name = "kernel"
    features = ("logit_bias", "multi_query")

    def __init__(self, device: Device, spec: SamplerSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        vector = vector_width(spec.dtype, spec.vocab_size)
        self.kernel = device.kernel(
            "sampler/sampler.cu", "sample_tokens", {"DTYPE": spec.dtype, "VECTOR": vector}
        )
        self.threads = min(32 * ceil_div(spec.vocab_size, 1024), 1024)
        self.penalised = device.empty((limits.max_num_seqs, spec.vocab_size), float32)

    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        arrays = (logits, settings, lengths, history, out, self.penalised, self.biases)
        sizes = (self.spec.vocab_size, history.shape[1], self.biases.shape[1])
        self.kernel(len(logits), self.threads, *arrays, *sizes)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelSampler]
