"""The figures of each run, as the terminal and the page both show them."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from cupyengine.lab.simulate.simulation import SimulationResult

Runs: TypeAlias = Sequence[tuple[str, SimulationResult]]
"""Each with its label."""

SHARES = {"token_states": "tokens", "reserved": "reserved", "internal": "internal", "external": "external"}
HEADER = ("run", "blocks", "rejected", "preempted", "batch", "hits", "wait", "p99", *SHARES.values())


def table_row(label: str, stats: dict[str, Any]) -> list[str]:
    hits = stats["cached_tokens"] / (stats["prompt_tokens"] or 1)
    return [
        label,
        f"{stats['options']['num_blocks']:,}",
        f"{stats['rejected']:,}",
        f"{stats['preemptions']:,}",
        f"{stats['mean_batch']:.1f}",
        f"{hits:.1%}",
        *("-" if wait is None else f"{wait:,.1f} s" for wait in stats["ttft_s"].values()),
        *(f"{stats['kv'][share]:.1%}" for share in SHARES),
    ]


def rejections(runs: Runs) -> list[str]:
    reasons = dict.fromkeys(result.first_rejection for _, result in runs)
    return [f"First rejected was {reason}" for reason in reasons if reason]


def common_settings(runs: Runs) -> str:
    """What all the runs have in common, with every `auto` decided."""
    keys = ("block_size", "max_model_len", "max_num_seqs")
    stats = [result.stats for _, result in runs]
    values = [{"requests": run["requests"]} | {key: run["options"][key] for key in keys} for run in stats]
    same = {key: value for key, value in values[0].items() if all(other[key] == value for other in values)}
    return ", ".join(f"{key} {value:,}" for key, value in same.items())
