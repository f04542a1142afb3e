"""The figures of benchmarks and of `--stats` rows: what each is called, and how its values are written."""

from collections.abc import Callable

from cupyengine.lab.formatting import number, seconds, size

FIGURES = {
    "quality.perplexity": ("perplexity", "Perplexity"),
    "quality.kl": ("KL (nats)", "KL divergence from the exact model"),
    "quality.top1": ("top-1 agreement", "Top-1 agreement with the exact model"),
    "quality.needle": ("needles found", "Needles found"),
    "quality.tokens": ("tokens scored", "Tokens scored"),
    "kv_bytes_per_token": ("KV cache per token", "KV cache per token"),
    "peak_kv_bytes": ("peak KV cache", "Peak KV cache"),
    "weight_bytes": ("weights", "Size of the weights"),
    "launches": ("launches", "Kernel launches"),
    "moved_bytes": ("bytes moved", "Bytes moved"),
    "moved_over_least": ("moved / least", "Bytes moved, as a multiple of the least possible"),
    "requested_bytes": ("bytes requested", "Bytes requested"),
    "coalescing": ("coalescing", "Share of the requested bytes that is used"),
    "bank_conflicts": ("bank conflicts", "Bank conflicts in shared memory"),
    "constant_replays": ("constant replays", "Replays of constant memory"),
    "registers": ("registers", "Registers per thread"),
    "spill_bytes": ("bytes spilled", "Register spills"),
    "median_s": ("median", "Median time"),
    "gb_per_s": ("GB/s", "Memory bandwidth"),
    "tflop_per_s": ("TFLOP/s", "Arithmetic rate"),
    "roofline_share": ("roofline", "Share of the roofline"),
    "plan_s": ("plan", "Host time to plan a step"),
    "output_tokens_per_s": ("tokens/s", "Output tokens per second"),
    "ttft_s.p50": ("TTFT p50", "Median time to first token"),
    "ttft_s.p99": ("TTFT p99", "99th percentile of the time to first token"),
    "tpot_s.p50": ("TPOT p50", "Median time per output token"),
    "tpot_s.p99": ("TPOT p99", "99th percentile of the time per output token"),
    "first_token_s": ("first token", "Time from start-up to the first token"),
    "elapsed_s": ("elapsed", "Elapsed time"),
    "hit_rate": ("hit rate", "Prefix cache hit rate"),
    "mean_batch": ("mean batch", "Mean batch size"),
    "kv.token_states": ("KV in use", "Share of KV memory that holds tokens"),
    "preemptions": ("preemptions", "Preemptions"),
    "tokens_per_step": ("tokens a step", "Tokens that a sequence gets from one step"),
    "acceptance": ("drafts right", "Share of the drafts that were accepted"),
    "speedup": ("speed-up", "Speed-up over the baseline"),
    "noise": ("noise", "Timing noise"),
}
"""In the order of a table's columns: a short heading, and the words for a plot's title."""

SHARES = ("roofline_share", "hit_rate", "acceptance", "noise", "coalescing", "quality.top1", "quality.needle")
_SIZES = ("kv_bytes_per_token", "peak_kv_bytes", "weight_bytes")


def heading(figure: str) -> str:
    return FIGURES[figure][0] if figure in FIGURES else figure


def description(figure: str) -> str:
    return FIGURES[figure][1] if figure in FIGURES else figure


def is_timed(figure: str) -> bool:
    """Whether it comes from a clock, and so says nothing of a GPU when the kernels were emulated."""
    return figure.partition(".")[0].endswith("_s") or figure in ("roofline_share", "speedup", "noise")


def formatter(figure: str) -> Callable[[float], str]:
    if figure.partition(".")[0].endswith("_s") and "_per_" not in figure:
        return seconds
    if figure in SHARES or figure.startswith("kv."):
        return lambda share: f"{share:.1%}"
    if figure in ("speedup", "moved_over_least"):
        return lambda ratio: f"{ratio:,.2f}x"
    if figure == "quality.perplexity":  # what a method costs often shows in the fourth figure
        return lambda perplexity: f"{perplexity:,.3f}"
    return size if figure in _SIZES else number
