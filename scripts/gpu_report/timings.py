"""The parts that time something. They run one at a time, with nothing else on the machine."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from scripts.gpu_report.processes import NOTHING_SELECTED, PYTEST
from scripts.gpu_report.report import NOT_RUN, Report


class Timing(NamedTuple):
    suite: str
    which: str
    """Of its benchmarks, as for pytest's `-k`."""
    most_s: float
    quoted: bool = False
    """Its figures go into the summary."""


_OURS = "not transformers and not llama_cpp"
_SMALLEST_MODEL = "(3.2-1b or tiny)"  # `tiny` and the second decode case are the sizes of a rehearsal

HEADLINES = {
    "decode attention": Timing("decode", "flash and (batch:16-length:4096 or batch:4-length:2048)", 45, True),
    "batch 1": Timing("batch1", f"{_OURS} and not top_p and {_SMALLEST_MODEL}", 45, True),
}
"""One benchmark each."""

# What matters most comes first.
TIMINGS = {
    "time decode": Timing("decode", "", 60),
    "time batch 1": Timing("batch1", f"{_OURS} and (top_p or not {_SMALLEST_MODEL})", 50),
    "time dependent launch": Timing("dependent_launch", "", 40, True),
    "time int4": Timing("quantization", "not int8 and not 3.2-1b", 40, True),
    "time prefill": Timing("prefill", "", 40),
    "time throughput": Timing("throughput", f"{_OURS} and not 3.1-8b", 45),
    "time speculation": Timing("speculation", "", 40),
    "time start-up": Timing("startup", "", 25),
    "time linear": Timing("linear", "", 35),
    "time packed linear": Timing("packed", "", 35),
    "time conv1d": Timing("conv1d", "", 45),
    "time conv": Timing("conv", "", 25),
    "time host step": Timing("host_step", "", 25),
    "time sampling": Timing("sampling", "", 15),
    "time transformers": Timing("throughput", f"transformers and {_SMALLEST_MODEL} and not shared", 90),
    "time 8B throughput": Timing("throughput", f"{_OURS} and 3.1-8b", 45),
}


def run_timings(report: Report, timings: Mapping[str, Timing], end_s: float) -> None:
    for title, (suite, which, most_s, quoted) in timings.items():
        saved = report.scratch / f"{title}.json"
        options = [f"--bench-config={suite}", f"--bench-device={report.device}", f"--benchmark-json={saved}"]
        command = [*PYTEST, "benchmarks", *options, "--benchmark-max-time=0.5", "--benchmark-quiet"]
        limit_s = min(most_s * report.processes.stretch, report.processes.left(end_s))
        done = report.processes.run([*command, "-k", which], limit_s)
        if done.status == NOTHING_SELECTED and title not in HEADLINES:
            report.note(title, NOT_RUN, "it is not installed, or not among this device's sizes")
            continue
        timed = _merge(saved, report.folder / "benchmarks.json")
        report.judge(title, "benchmarks.log", [done], ", ".join(map(_figure, timed)) if quoted else "")


def take_profile(report: Report, end_s: float) -> None:
    """Of one request on random weights."""
    trace = report.folder / "profile.json"
    work = {"prompts": [{"prompt_token_ids": [1] * 32}], "sampling": {"max_tokens": 32, "ignore_eos": True}}
    command = [*report.run_command("profile", work), f"--profile={trace}"]
    done = report.processes.run(command, report.processes.left(end_s))
    report.log("benchmarks.log", "profile", [done])
    report.judge_command("profile", done, f"{trace.name}; its table is in benchmarks.log")


def make_page(report: Report, end_s: float) -> None:
    saved, page = report.folder / "benchmarks.json", report.folder / "report.html"
    command = [sys.executable, "-m", "cupyengine", "report", str(saved), f"--output={page}"]
    done = report.processes.run(command, report.processes.left(end_s))
    report.judge_command("page", done, page.name)


def _figure(benchmark: Mapping[str, Any]) -> str:
    record = benchmark["extra_info"]["cupyengine"]
    if record.get("bytes"):
        figure = f"{record['bytes'] / benchmark['stats']['median'] / 1e9:,.2f} GB/s"
    else:
        figure = f"{record['figures']['output_tokens_per_s']:,.1f} tokens/s"
    return f"{figure}{' [emulated]' * record['emulated']} for {record['case']}, {record['variant']}"


def _merge(part: Path, whole: Path) -> list[dict[str, Any]]:
    """Returns the part's benchmarks, which take the place of earlier times of the same ones."""
    try:
        run = json.loads(part.read_text())
    except (OSError, ValueError):  # it timed nothing, or was killed as it wrote; its verdict says so
        return []
    timed: list[dict[str, Any]] = run["benchmarks"]
    if whole.exists():
        earlier = json.loads(whole.read_text())
        run["benchmarks"] = list({each["fullname"]: each for each in earlier["benchmarks"] + timed}.values())
        run["cupyengine"]["untimed"][:0] = earlier["cupyengine"]["untimed"]
    whole.write_text(json.dumps(run, indent=1))
    return timed
