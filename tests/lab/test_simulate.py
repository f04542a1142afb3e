"""The simulator, its command and its page."""

import json
import re

import pytest

from cupyengine.cli import main
from cupyengine.lab.simulate.page import render
from cupyengine.lab.simulate.simulation import Simulation
from cupyengine.registry.choice import choose
from cupyengine.runs.run_config import RunConfig, load_runs
from tests.browser import dom_of, needs_browser
from tests.cache.helpers import REGISTRY, build, sequence, serve
from tests.tiny import FIXTURES, SMALL

CHAT = {
    "requests": 12,
    "system_len": 8,
    "prompt_len": {"uniform": [3, 9]},
    "output_len": {"uniform": [2, 6]},
    "turns": 2,
    "users": 3,
}


def simulate(**keys):
    return Simulation(RunConfig(**keys), map_blocks=True).run()


def cli(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("requests", [150, pytest.param(2000, marks=pytest.mark.slow)])
def test_the_papers_order_of_allocators(requests):
    runs = load_runs("simulate/paper", [f"workload.requests={requests}"])
    stats = [Simulation(run).run().stats for run in runs]
    for figures in ([run["kv"]["token_states"] for run in stats], [run["mean_batch"] for run in stats]):
        assert figures[0] < figures[1] < figures[2] < figures[3]
    assert stats[3]["kv"]["token_states"] >= 0.96
    assert [sum(run["kv"].values()) for run in stats] == pytest.approx([1] * 4)


def test_the_shares_of_a_reservation_worked_by_hand():
    """
    Two requests take turns in 5 blocks of 4. Each fills 8, 9 and 10 slots of a table of 12, in a run of 16.
    During the first, the second is refused while 4 slots are free.
    """
    stats = simulate(
        allocator={"name": "contiguous", "reserve": "oracle"},
        block_size=4,
        num_blocks=5,
        workload={"requests": 2, "prompt_len": 8, "output_len": 3},
    ).stats
    slots = {"token_states": 2 * 27, "reserved": 2 * 3, "internal": 6 * 2, "external": 6 * 4 + 3 * 4}
    assert stats["kv"] == {name: count / 108 for name, count in slots.items()}
    assert (stats["mean_batch"], stats["output_tokens"]) == (1, 6)


def test_the_clock_follows_arrivals_without_waiting():
    workload = {"requests": 3, "prompt_len": 500, "output_len": 2, "rate": 1e-4}
    result = simulate(workload=workload)
    assert result.stats["ttft_s"]["p99"] == pytest.approx(0.010 + 500 * 0.00002)
    assert result.timeline.batch_sizes()[-1][0] > 1000
    assert result.stats["options"]["device"] == "simulated"


def test_a_long_run_keeps_a_short_record():
    result = simulate(num_blocks=128, workload={"requests": 1, "prompt_len": 1, "output_len": 1500})
    assert (result.timeline.steps, len(result.block_map.frames)) == (1500, 500)
    assert 128 <= len(result.timeline.batch_sizes()) <= 256
    assert {size for _, size in result.timeline.batch_sizes()} == {1}


def test_a_model_and_the_simulator_agree_on_a_workload(tmp_path):
    config = tmp_path / "chat.yaml"
    keys = SMALL | {"model": str(FIXTURES / "llama"), "block_size": 4, "max_num_seqs": 1, "workload": CHAT}
    config.write_text(json.dumps(keys))
    for command in ("run", "simulate"):
        assert cli(command, config, "--stats", tmp_path / command) == 0
    (real,), (simulated,) = rows_of(tmp_path / "run"), rows_of(tmp_path / "simulate")
    assert real.keys() == simulated.keys()
    assert real["cached_tokens"] > 11 * 8
    for key in ("requests", "prompt_tokens", "cached_tokens", "output_tokens", "mean_batch", "kv"):
        assert real[key] == simulated[key]


def test_nobody_is_overtaken_more_often_than_the_patience():
    allocator = build("radix")
    serve(allocator, [1] * 9)
    wanted = {"name": "longest_prefix", "window": 4, "patience": 3}
    queue = choose(REGISTRY, "scheduling", wanted)(allocator.limits, allocator.match)
    cold, served = sequence([2] * 9), []
    queue.add(cold, False)
    for _ in range(6):
        queue.add(sequence([1] * 9), False)
        served.append(next(iter(queue.order())))
        queue.remove(served[-1])
    assert served.index(cold) == 3


def test_the_command_prints_a_table_and_keeps_existing_files(tmp_path, capsys):
    stats, report = tmp_path / "stats.jsonl", tmp_path / "report.html"
    assert cli("simulate", "simulate/blocks", "--stats", stats, "--report", report) == 0
    printed = capsys.readouterr()
    for line, row in zip(printed.out.splitlines()[2:], rows_of(stats), strict=True):
        assert line.split()[-4:] == [f"{share:.1%}" for share in row["kv"].values()]
    assert "simulated, not measured" in printed.err
    page = report.read_text()
    assert "simulated, not measured" in page
    assert not re.search(r"https?:|\b(src|href)=", page)

    assert cli("simulate", "simulate/blocks", "--report", report) == 2
    assert "exists already" in capsys.readouterr().err
    assert cli("simulate", "simulate/blocks", "--set", "seed=1", "--report", report, "--overwrite") == 0
    assert report.read_text() != page


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["quickstart"], 2, "`workload` must give a `trace`"),
        (["simulate/blocks", "--set", "allocator=radics"], 2, "--set allocator: unknown allocator variant"),
        (["simulate/blocks", "--set", "max_model_len=4"], 0, "First rejected was request 0: "),
    ],
)
def test_what_cannot_be_simulated_is_explained(capsys, tmp_path, arguments, code, message):
    assert cli("simulate", *arguments, "--report", tmp_path / "report.html") == code
    assert message in capsys.readouterr().err


def test_the_map_tells_of_a_fork_and_its_copy():
    workload = {"requests": 1, "prompt_len": 7, "output_len": 1}
    first, second = simulate(
        block_size=4, num_blocks=8, sampling={"n": 2}, workload=workload
    ).block_map.frames
    assert first["events"] == ["R0.0 was admitted with 7 tokens, 0 of them cached."]
    assert second["events"] == ["R0.1 was forked.", "Block 1 was copied to 2."]
    assert [(seq["table"], seq["start"], seq["end"]) for seq in second["seqs"]] == [
        ([0, 2], 6, 7),
        ([0, 1], 6, 7),
    ]


HOSTILE = "</script><b id=injected>"


def test_a_label_stays_text():
    assert HOSTILE not in render(HOSTILE, [(HOSTILE, simulate(num_blocks=16, workload=CHAT))])


@pytest.mark.slow
@needs_browser
def test_a_browser_opens_the_map_on_a_busy_step_and_steps_through_it(tmp_path):
    result = simulate(num_blocks=24, block_size=4, workload=CHAT)
    frames = result.block_map.frames
    clicks = "<script>for (const id of ['next', 'next', 'back']) document.getElementById(id).click()</script>"
    (page := tmp_path / "page.html").write_text(render("Map", [(HOSTILE, result)]) + clicks)
    dom = dom_of(page)
    shown = int(re.search(rf"Step (\d+) of {result.timeline.steps}", dom)[1]) - 1
    assert (
        len(frames[shown - 1]["seqs"]) == max(len(frame["seqs"]) for frame in frames) > len(frames[0]["seqs"])
    )
    assert len(re.findall(r'class="block[ "]', dom)) == 24
    tables = [block for seq in frames[shown]["seqs"] for block in seq["table"]]
    assert re.findall(r'class="entry[^>]*>(\d+)<', dom) == list(map(str, tables))
    assert '<b id="injected"' not in dom


@pytest.mark.slow
@needs_browser
def test_a_browser_plays_the_map_to_its_end_and_draws_a_dropped_block(tmp_path):
    result = simulate(num_blocks=8, block_size=4, workload={"requests": 1, "prompt_len": 9, "output_len": 4})
    result.block_map.frames[-1]["seqs"][0]["table"][1] = -1
    play = "<script>document.getElementById('play').click()</script>"
    (page := tmp_path / "page.html").write_text(render("Map", [("run", result)]) + play)
    dom = dom_of(page, after_ms=5000)
    assert "Step 4 of 4" in dom and ">Play</button>" in dom
    assert re.findall(r'class="entry (\w+)', dom) == ["owned", "dropped", "owned"]
    assert len(re.findall(r'class="block owned', dom)) == 2


def test_a_format_fits_more_blocks_in_the_same_memory():
    """The tiny Llama has 2 layers with one KV head of 64."""
    keys = {"model": str(FIXTURES / "llama"), "kv_cache_memory_bytes": 2**20, "workload": CHAT}
    for kv_cache_dtype, row_bytes in (("auto", 128), ("fp8", 64), ("int8", 68)):
        stats = simulate(kv_cache_dtype=kv_cache_dtype, **keys).stats
        assert stats["kv_bytes_per_token"] == 2 * 2 * row_bytes
        assert stats["options"]["num_blocks"] == 2**20 // (16 * 2 * 2 * row_bytes)


def test_dropped_blocks_are_freed_and_are_in_the_block_map():
    workload = {"requests": 1, "prompt_len": 8, "output_len": 30}
    result = simulate(block_size=4, num_blocks=6, retention={"name": "sinks", "window": 8}, workload=workload)
    assert result.stats["peak_blocks"] == 4
    (seq,) = result.block_map.frames[-1]["seqs"]
    assert [block == -1 for block in seq["table"]] == [False] + [True] * 6 + [False] * 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"retention": "heavy_hitters"}, "scores, which need a model"),
        ({"kv_cache_dtype": "fp8"}, "needs a `model`"),
    ],
)
def test_what_cannot_be_simulated_is_refused(keys, cause):
    with pytest.raises(ValueError, match=cause):
        simulate(workload=CHAT, **keys)


def test_a_watermark_saves_preemptions():
    workload = {"requests": 60, "prompt_len": 20, "output_len": {"uniform": [10, 60]}}
    none, some = (simulate(num_blocks=30, workload=workload, watermark=share).stats for share in (0, 0.3))
    assert some["preemptions"] < none["preemptions"] / 2
    assert some["output_tokens"] == none["output_tokens"]
