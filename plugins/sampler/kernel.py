import numpy as np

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

STAGES = 3
THREADS = 128
RESIDENT = 8  # thread blocks on a multiprocessor
SHORTEST_SLICE = 256  # tokens
BIN_BITS = 10
ROW_WORDS = 2**BIN_BITS + 4  # `struct Row`, in 64-bit words
MOST_CANDIDATES = 4096  # that a row's list holds; with more, one thread block looks through the row


class KernelSampler(Sampler):
    """Histogram cut-offs and Gumbel noise, with no sort. Many thread blocks share a row."""

    name = "kernel"
    features = ("logit_bias", "multi_query")

    def __init__(self, device: Device, spec: SamplerSpec, limits: Limits) -> None:
        super().__init__(device, spec, limits)
        size, rows = spec.vocab_size, limits.max_num_seqs
        self.vector = vector_width(spec.dtype, size)
        defines = {"THREADS": THREADS, "RESIDENT": RESIDENT, "BIN_BITS": BIN_BITS, "ROW_WORDS": ROW_WORDS}
        self.kernel = device.kernel(
            "sampler/sampler.cu",
            "sample_tokens",
            {"DTYPE": spec.dtype, "VECTOR": self.vector, **defines},
            dependent=True,
        )
        self.threads = THREADS if size > SHORTEST_SLICE else 32
        self.resident = RESIDENT * device.capabilities.multiprocessors
        self.room = min(size, MOST_CANDIDATES)
        self.workspaces = (
            device.empty((rows, size), float32),
            device.empty(max(rows, self.resident), np.uint64),
            device.empty((rows, ROW_WORDS), np.uint64),
            device.empty((rows, self.room), np.uint64),
        )

    def slice_size(self, rows: int) -> int:
        """The thread blocks fill the card once, and a row has at most one on each multiprocessor."""
        slices = min(max(self.resident // rows, 1), self.device.capabilities.multiprocessors)
        return max(self.vector * ceil_div(self.spec.vocab_size, slices * self.vector), SHORTEST_SLICE)

    def run(self, logits: Array, settings: Array, lengths: Array, history: Array, out: Array) -> None:
        size, slice_size = self.spec.vocab_size, self.slice_size(len(logits))
        grid = (len(logits), ceil_div(size, slice_size))
        arrays = (logits, settings, lengths, history, out, self.biases, *self.workspaces)
        sizes = (size, history.shape[1], self.biases.shape[1], self.room, slice_size)
        for stage in range(STAGES):
            self.kernel(grid, self.threads, *arrays, *sizes, stage)


@hookimpl
def cupyengine_variants() -> list[type[Variant]]:
    return [KernelSampler]
