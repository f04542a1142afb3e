"""The few lines that close a run."""

from typing import Any

from cupyengine.engine.build import Hardware
from cupyengine.engine.stats import EngineStats
from cupyengine.registry.kinds import KINDS


def summarise(figures: EngineStats, hardware: Hardware) -> str:
    stats, options = figures.as_dict(), figures.options
    replicas = options.get("replicas", 1)
    many, each = (f"{replicas} replicas of ", " of one replica") if replicas > 1 else ("", "")
    variants = _notable_variants(options)
    block_mib, peak = hardware.block_bytes / 2**20, figures.kv_usage.peak_blocks
    emulated = " (emulated: says nothing about a GPU)" if hardware.emulated else ""
    packed = f" with {options['quantization']} weights" if options["quantization"] else ""
    lines = {
        "Model": f"{many}{options['model']}, {options['dtype']}{packed}, on {hardware.device}",
        **({"Front end": str(hardware.front_ends)} if hardware.front_ends else {}),
        "Variants": describe_axes(variants),
        "Attention": "; ".join(_served(*each) for each in stats["attention_tokens"].items()),
        **({"Graphs": f"steps replayed: {figures.graph_replays:,}"} if figures.graph_replays else {}),
        "Requests": "{requests:,}, with {rejected:,} rejected and {preemptions:,} preemptions".format(
            **stats
        ),
        "Tokens": "{prompt_tokens:,} in ({cached_tokens:,} cached), {output_tokens:,} out".format(**stats),
        "Speed": f"{stats['output_tokens_per_s']:,.1f} tokens/s over {stats['elapsed_s']:,.2f} s{emulated}",
        "Latency": f"first token {_latency(stats['ttft_s'])}; each further token {_latency(stats['tpot_s'])}",
        "KV memory": f"{peak * block_mib:,.1f} of {options['num_blocks'] * block_mib:,.1f} MiB in use "
        f"at the peak{each}; tokens fill {stats['kv']['token_states']:.1%}",
    }
    if figures.dropped_blocks:
        lines["Retention"] = f"{figures.dropped_blocks:,} blocks dropped"
    elif "retention" in variants:
        lines["Retention"] = (
            "NO block was dropped: the sequences were too short to show what the policy loses"
        )
    if options.get("speculative_config"):
        lines["Drafts"] = _drafts(figures)
    return "\n".join(f"{label:<10} {text}" for label, text in lines.items())


def _notable_variants(options: dict[str, Any]) -> dict[str, Any]:
    """By config key. A small operation's own kernel and a cache in the model's dtype go without saying."""
    chosen = options | options["ops"]
    return {
        key: chosen[key]
        for kind in KINDS.values()
        for key in kind.path[-1:]
        if chosen.get(key) not in (None, kind.usual, "kernel", options["dtype"])
    }


def describe_axes(axes: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_name(value)}" for key, value in axes.items())


def _name(wanted: Any) -> str:
    if isinstance(wanted, list):
        return " and ".join(map(_name, wanted))
    if not isinstance(wanted, dict):
        return str(wanted)
    options = ", ".join(f"{key} {_name(value)}" for key, value in wanted.items() if key != "name")
    return " ".join(filter(None, (str(wanted.get("name", "")), options and f"({options})")))


def _drafts(figures: EngineStats) -> str:
    name = figures.options["speculative_config"]["method"]
    if not figures.draft_tokens:
        return f"{name} proposed NO token: this run says nothing of it"
    shares = "{acceptance:.0%} were right, so a step gave {tokens_per_step:.2f}".format(
        **figures.speculation()
    )
    return f"{name} proposed {figures.draft_tokens:,} tokens; {shares}"


def _served(name: str, tokens: int) -> str:
    return (
        f"{name} served {tokens:,} tokens"
        if tokens
        else f"{name} served NO token: this run says nothing of it"
    )


def _latency(seconds: dict[str, float | None]) -> str:
    median, worst = seconds["p50"], seconds["p99"]
    return "none" if median is None or worst is None else f"{median * 1000:,.1f} ms (p99 {worst * 1000:,.1f})"
