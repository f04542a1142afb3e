"""`run --profile`"""

import gc
import json
import sys
import time
import weakref
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from cupyengine.config.options import Options
from cupyengine.device.cards import CARDS
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.source.sources import load_source
from cupyengine.lab.profile import recorder, results
from cupyengine.lab.profile.profiler import Profiler
from cupyengine.lab.profile.results import Profile, ProfiledCall, StepRecord
from cupyengine.lab.profile.table import describe
from cupyengine.paths import CUDA_DIR
from tests.commands import needs_nvrtc
from tests.device.machine_code import sass
from tests.tiny import FIXTURES, SMALL, greedy

LLAMA = json.loads((FIXTURES / "llama" / "config.json").read_text())
LAYERS = LLAMA["num_hidden_layers"]
EAGER = {"linear": "library"}
GRAPHS = {"linear": "skinny", "dtype": "bfloat16"}
# Three samples that fork inside a block, and so copy it; scores of the prompt and of each token.
EVERYTHING = {"n": 3, "logprobs": 1, "prompt_logprobs": 1}

SLOW_NORM = """
import time
from cupyengine.ops.small.norm import ReferenceNorm
from cupyengine.plugin import hookimpl

class Slow(ReferenceNorm):
    name = "slow"

    def run(self, *arguments):
        time.sleep(0.005)
        super().run(*arguments)

@hookimpl
def cupyengine_variants():
    return [Slow]
"""


def configure(model="llama", sampling=(), **options):
    """One prompt of 10 tokens, and 4 out."""
    sampling = {"max_tokens": 4, "ignore_eos": True, **dict(sampling)}
    work = {"prompts": [list(range(1, 11))], "sampling": sampling}
    Path("run.yaml").write_text(json.dumps({"model": str(FIXTURES / model)} | SMALL | work | options))


@pytest.fixture
def profiled(cli):
    """Returns what was printed, the trace, and the stats of the first run."""

    def run(*arguments, **options):
        configure(*arguments, **options)
        files = ("--profile", "trace.json", "--stats", "stats.jsonl", "--output", "out.jsonl")
        ran = cli("run", "run.yaml", *files).expect(0)
        stats = json.loads(Path("stats.jsonl").read_text().splitlines()[0])
        return ran.err, json.loads(Path("trace.json").read_text()), stats

    return run


def rows_of(trace, phase):
    return {row["kind"]: row for row in trace["cupyengine"]["runs"][0]["operations"] if row["phase"] == phase}


def spans_of(trace, category):
    return [event for event in trace["traceEvents"] if event.get("cat") == category]


@pytest.mark.parametrize(
    ("model", "options"), [("llama", EAGER), ("llama", GRAPHS), ("lfm2", {})], ids=["eager", "graphs", "lfm2"]
)
def test_the_launches_are_those_of_a_run_with_no_profile(profiled, cli, monkeypatch, model, options):
    printed, trace, stats = profiled(model, EVERYTHING, **options)
    monkeypatch.setitem(sys.modules, "cupyengine.lab.profile.command", None)  # a plain run cannot import it
    cli("run", "run.yaml", "--stats", "plain.jsonl", "--output", "plain_out.jsonl").expect(0)
    plain = json.loads(Path("plain.jsonl").read_text())
    assert Path("out.jsonl").read_text() == Path("plain_out.jsonl").read_text()
    assert stats["graph_replays"] == plain["graph_replays"] and bool(plain["graph_replays"]) == (
        options != EAGER
    )

    (run,) = trace["cupyengine"]["runs"]
    assert sum(row["launches"] for row in run["operations"]) == stats["launches"] == plain["launches"]
    assert sum(span["args"]["launches"] for span in spans_of(trace, "operation")) == plain["launches"]
    decode = rows_of(trace, "decode")
    per_step = sum(row["launches"] for row in decode.values()) / run["steps"]["decode"]
    assert per_step == plain["launches_per_decode_step"]
    assert {"block_copy", "logprobs"} < set(decode) and all(row["least_bytes"] for row in run["operations"])
    assert f"Launches: {plain['launches']:,} in {plain['steps']} steps." in printed


def test_a_graphed_step_is_timed_as_a_graph_at_the_lengths_of_each_replay(profiled):
    printed, trace, _ = profiled(**GRAPHS)
    attention = [
        span["args"] for span in spans_of(trace, "operation") if span["name"] == "attention flash+rope"
    ]
    heads, kv_heads = LLAMA["num_attention_heads"], LLAMA["num_key_value_heads"]
    head_bytes = 2 * LLAMA["head_dim"]
    # Keys and values of every token so far, a query, its result, the new key and value again, and angles.
    expected = [
        2 * head_bytes * ((length + 1) * kv_heads + heads) + 4 * LLAMA["head_dim"]
        for length in (11, 12, 13)
        for _ in range(LAYERS)
    ]
    assert [each["least_bytes"] for each in attention if each["in_graph"]] == expected
    assert "Decode steps: 3, 3 replayed from a graph" in printed


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"retention": {"name": "sinks", "sinks": 2, "window": 4}}, 6),
        ({"retention": {"name": "heavy_hitters", "heavy": 4, "recent": 4}}, None),
        ({"attention": {"decode": "quest"}}, None),
    ],
    ids=["mask", "budget", "approximate"],
)
@pytest.mark.slow
def test_attention_is_not_credited_with_keys_that_it_does_not_read(profiled, options, keys):
    _, trace, _ = profiled(block_size=4, **options)
    rows = rows_of(trace, "decode")
    heads = keys and keys * LLAMA["num_key_value_heads"] + LLAMA["num_attention_heads"]
    assert rows["attention"]["least_bytes"] == (heads and 3 * LAYERS * 2 * heads * LLAMA["head_dim"] * 4)
    assert "(no operation)" not in rows


def test_an_operation_inside_another_has_its_own_time(profiled, registry, monkeypatch):
    """`library` calls the bundled norm."""
    norm = registry.named("norm", "kernel")
    run = norm.run
    monkeypatch.setattr(norm, "run", lambda *arguments: (time.sleep(0.005), run(*arguments)))
    _, trace, _ = profiled(linear="library")
    rows = rows_of(trace, "decode")
    assert rows["norm"]["calls"] == 3 * (2 * LAYERS + 1) == rows["norm"]["launches"]
    assert rows["norm"]["seconds"] > 0.004 * rows["norm"]["calls"]
    steps_s = sum(span["dur"] for span in spans_of(trace, "step") if span["name"] == "decode step") / 1e6
    assert sum(row["seconds"] for row in rows.values()) <= steps_s  # nothing is counted twice


def test_spans_nest_on_their_tracks_and_emulated_ones_say_so(profiled):
    printed, trace, _ = profiled(dtype="bfloat16", matrix={"linear": ["library", "skinny"]})
    tracks = defaultdict(list)
    for span in (event for event in trace["traceEvents"] if event["ph"] == "X"):
        start = round(span["ts"] * 1000)
        tracks[span["pid"], span["tid"]].append((start, -(start + round(span["dur"] * 1000))))
    assert len(tracks) == 4
    for spans in tracks.values():
        open_ends = []
        for start, end in ((start, -negated) for start, negated in sorted(spans)):
            open_ends = [each for each in open_ends if each > start]
            assert start <= end <= min(open_ends, default=end)
            open_ends.append(end)
    phases = dict.fromkeys(("schedule", "launch", "wait", "retire"), 2 * 4) | {"capture a graph": 2}
    assert Counter(span["name"] for span in spans_of(trace, "host")) == phases
    names = [event["args"]["name"] for event in trace["traceEvents"] if event["ph"] == "M"]
    assert names[3:] == ["linear skinny [emulated]", "host", "cpu [emulated]"]
    assert "time a step [emulated]" in printed and "GB/s" not in printed


def test_a_long_run_has_its_first_steps_in_the_trace_and_all_in_the_table(profiled, monkeypatch):
    monkeypatch.setattr(results, "MOST_CALLS", 1)
    monkeypatch.setattr(recorder, "SLOTS", 16)  # so that a step's timestamps are read in several parts
    _, trace, stats = profiled(**EAGER)
    assert (
        len(spans_of(trace, "step")) == 1 and "the first 1 steps" in trace["traceEvents"][0]["args"]["name"]
    )
    assert sum(row["launches"] for row in trace["cupyengine"]["runs"][0]["operations"]) == stats["launches"]


def test_an_interrupted_run_has_the_profile_of_its_steps_so_far(cli):
    third_step = f"if next(CALLS) == 2 * {2 * LAYERS + 1}: raise KeyboardInterrupt"
    plugin = SLOW_NORM.replace("time.sleep(0.005)", third_step).replace(
        "import time", "CALLS = iter(range(99))"
    )
    Path("slow.py").write_text(plugin)
    configure(plugins=["slow.py"], ops={"norm": "slow"})
    cli("run", "run.yaml", "--profile", "trace.json").expect(130, "Decode steps: 1,")
    assert len(spans_of(json.loads(Path("trace.json").read_text()), "step")) == 2


def test_each_device_times_a_graph_and_a_gpu_has_nvtx_ranges(profiled, device, monkeypatch):
    opened, ranges = [], Counter()

    def push_range(name, domain):
        opened.append(name)
        ranges[" > ".join(opened)] += 1

    nvtx = SimpleNamespace(__spec__=True, push_range=push_range, pop_range=lambda domain: opened.pop())
    monkeypatch.setitem(sys.modules, "nvtx", nvtx)
    printed, trace, stats = profiled(device=device.name, **GRAPHS | {"dtype": "auto"})
    (run,) = trace["cupyengine"]["runs"]
    assert sum(row["launches"] for row in run["operations"]) == stats["launches"]
    assert stats["graph_replays"] == 4 and rows_of(trace, "decode")["linear"]["seconds"] > 0
    assert ("GB/s" in printed) != device.capabilities.emulated and not opened
    wanted = (
        "step with prefill > attention flash",
        "decode step > attention flash+rope",
        "decode step > graph replay",
    )
    assert [ranges[name] for name in wanted] == ([LAYERS, LAYERS, 3] if device.capabilities.cupy else [0] * 3)


def test_a_gpu_gets_bandwidths_and_a_launch_of_no_operation_a_row():
    host_s = {"schedule": 1e-4, "launch": 2e-4, "retire": 1e-4, "wait": 3.6e-3, "capture": 5.0}
    profile = Profile("cuda:0 (Card)", False, 1e-6, host_s)
    calls = [
        ProfiledCall("attention", "flash", 2, 10**9, True, 0, 1e-3, 1e-3),
        ProfiledCall("linear", "skinny", 4, 6 * 10**9, True, 1e-3, 4e-3, 3e-3),
    ]
    profile.add(StepRecord(True, 1, 1, launches=7, replayed=True, calls=calls))
    text = describe(profile)
    rows = [" ".join(line.split()) for line in text.splitlines()]
    assert "linear skinny 4 4 3 ms 75.0% 6 GB 2,000" in rows and "(no operation) 1 1 0 us 0.0%" in rows
    assert "Host: 400 us a step" in text and "10.0% of the steps' time" in text and "emulated" not in text


def test_a_finished_profile_frees_its_engine_at_once(registry):
    profiler = Profiler(Options(model=FIXTURES / "llama", **SMALL | GRAPHS), registry)
    engine = profiler.loaded.engine
    engine.submit(engine.prepare([1, 2], greedy(2)))
    while engine.busy:
        engine.step()
    model = weakref.ref(profiler.loaded.runner.model)
    gc.disable()
    try:
        del engine
        assert profiler.finish().steps == 2 and model() is None
    finally:
        gc.enable()


def test_what_cannot_be_profiled_or_written_is_refused_before_the_run(cli):
    configure()
    Path("trace.json").write_text("mine")
    cli("run", "run.yaml", "--profile", "trace.json").expect(2, "trace.json exists already")
    cli("run", "run.yaml", "--profile", "run.yaml", "--overwrite").expect(2, "is an input of this run")
    cli("run", "run.yaml", "--profile", "absent/trace.json").expect(2, "cannot write absent/trace.json")
    ran = cli("run", "run.yaml", "--profile", "trace.json", "--overwrite", "--set", "replicas=2")
    ran.expect(2, "--profile is for one engine")
    assert Path("trace.json").read_text() == "mine"


@needs_nvrtc
@pytest.mark.parametrize("arch", CARDS)
def test_the_timestamp_kernel_reads_the_cards_clock(arch):
    cubin = compile_cubin(load_source(CUDA_DIR / "profile/timestamp.cu", {}), "timestamp", arch)
    assert cubin.registers and (arch != 90 or "GLOBALTIMER" in sass(cubin))
