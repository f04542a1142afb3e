"""`run` and `plugins`, as a user meets them."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import yaml

from cupyengine import __version__
from cupyengine.cli import main
from cupyengine.cli.templates import plugin_files
from cupyengine.runs.results_file import ResultsFile
from tests.tiny import FIXTURES, SMALL, expected_rows

ROWS = expected_rows()
BASE = {"model": str(FIXTURES / "llama"), **SMALL, "sampling": {"temperature": 0, "max_tokens": 4}}


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs a command in an empty folder, and returns its exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, **config):
        if config:
            (tmp_path / "run.yaml").write_text(yaml.safe_dump(BASE | config, sort_keys=False))
        with pytest.raises(SystemExit) as exit_:
            main(list(arguments))
        return exit_.value.code, *capfd.readouterr()

    return call


def lines_of(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


def test_results_go_to_standard_output_and_the_summary_to_standard_error(cli):
    code, out, err = cli("run", "run.yaml", "--set", "dtype=BF16", "--set", "device=CPU", prompts=["Hello"])
    assert code == 0
    assert out.startswith("[0] Hello\n  -> ")
    for expected in ("bfloat16", "attention flash", "tokens/s", "emulated", "first token", "MiB in use"):
        assert expected in err


def test_a_bad_request_loses_no_other(cli, tmp_path):
    prompts = [ROWS[1]["prompt"], "", [2] * 600, {"messages": []}, {"prompt_token_ids": ROWS[2]["prompt"]}]
    code, _, err = cli("run", "run.yaml", "--output", "out.jsonl", "--stats", "stats.jsonl", prompts=prompts)
    assert code == 1
    assert "[1] failed: the prompt is empty" in err and "3 requests failed" in err
    rows = lines_of(tmp_path / "out.jsonl")
    assert [(row["run"], row["index"], "error" in row) for row in rows] == [
        (0, i, 0 < i < 4) for i in range(5)
    ]
    assert [rows[i]["outputs"][0]["token_ids"] for i in (0, 4)] == [ROWS[i]["output"][:4] for i in (1, 2)]
    (stats,) = lines_of(tmp_path / "stats.jsonl")
    assert [stats[key] for key in ("requests", "rejected", "prompt_tokens", "output_tokens")] == [5, 3, 23, 8]
    assert sum(stats["kv"].values()) == pytest.approx(1)


def test_rows_hold_the_log_probabilities_that_were_asked_for(cli):
    known = ROWS[0]
    prompt, token = known["prompt"] + known["output"][:3], known["output"][3]
    sampling = {"temperature": 0, "max_tokens": 1, "logprobs": 0, "prompt_logprobs": 0}
    row = json.loads(cli("run", "run.yaml", "--output", "-", prompts=[prompt], sampling=sampling)[1])
    expected = [
        {str(token): {"logprob": pytest.approx(logprob, abs=1e-4), "rank": 1}}
        for token, logprob in zip([*prompt[1:], token], known["float32"][:4], strict=True)
    ]
    assert row["prompt_logprobs"] + row["outputs"][0]["logprobs"] == [None, *expected]


def test_a_terminal_gets_a_progress_bar_that_stays_out_of_the_results(cli, monkeypatch):
    _, plain, err = cli("run", "run.yaml", prompts=["Hi", "Ho"])
    assert "Generating" not in err
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rich.console.Console.is_terminal", property(lambda console: console.stderr))
    _, out, err = cli("run", "run.yaml")
    assert out == plain and "Generating" in err and "2/2" in err


def test_a_matrix_is_a_run_per_combination(cli, tmp_path):
    matrix = {"attention": ["Naive", "split_kv"], "sampling.max_tokens": [1, 3]}
    cli("run", "run.yaml", "--output", "out", "--stats", "stats", prompts=[ROWS[3]["prompt"]], matrix=matrix)
    got = [(row["run"], row["outputs"][0]["token_ids"]) for row in lines_of(tmp_path / "out")]
    assert got == [(run, ROWS[3]["output"][:count]) for run, count in enumerate([1, 3, 1, 3])]
    options = [row["options"] for row in lines_of(tmp_path / "stats")]
    recorded = [(each["attention"], each["sampling"]["max_tokens"]) for each in options]
    assert recorded == [("naive", 1), ("naive", 3), ("split_kv", 1), ("split_kv", 3)]


def test_the_run_says_what_became_of_a_named_variant(cli, caplog):
    code, _, err = cli("run", "run.yaml", prompts=["Hi"], conv="naive", ops={"norm": "reference"})
    assert code == 0 and "norm reference" in err
    assert caplog.messages == [
        "Decode steps run eagerly: norm 'reference' cannot be captured.",
        "The conv variant is not used: this model has no such part.",
    ]


def test_an_option_alone_goes_to_the_default_variant(cli):
    assert (
        "radix (eviction reuse)"
        in cli("run", "run.yaml", "--set=allocator.eviction=reuse", prompts=["Hi"])[2]
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"alocator": "paged"}, "run.yaml:10: unknown key 'alocator' (did you mean 'allocator'?)"),
        ({"attention": "flsh"}, "run.yaml:10: unknown attention variant 'flsh' (did you mean 'flash'?)"),
        ({"matrix": {"allocator": ["paged", "pagd"]}}, "run.yaml:11: unknown allocator variant 'pagd'"),
        (
            {"enable_prefix_caching": True, "matrix": {"allocator": ["radix", "paged"]}},
            "run.yaml:10: enable_prefix_caching is True, but allocator 'paged' does not",
        ),
        ({"max_tokens": 3}, "run.yaml:10: `max_tokens` belongs under `sampling`"),
        ({"matrix": {"norm": ["reference"]}}, "run.yaml:11: `norm` belongs under `ops`"),
        ({"plugins": ["run.yaml"]}, "run.yaml is not a .py file"),
        ({"model": "./absent"}, "is neither a folder nor a hub name"),
        ({"plugins": ["absent.py"]}, "absent.py is not a file"),
        ({"prompts": "absent.txt"}, "cannot read absent.txt"),
        ({"prompts": None}, "nothing to run"),
    ],
    ids=str,
)
def test_bad_input_gets_one_line_and_exit_2(cli, config, message):
    code, out, err = cli("run", "run.yaml", **config | {"prompts": config.get("prompts", ["Hi"])})
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_a_kernel_that_does_not_compile_gets_one_message(cli, tmp_path):
    (tmp_path / "mine.cu").write_text("__global__ void mine(float* out) {\n  *out = undeclared;\n}\n")
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\n"
        "from cupyengine.plugin import Attention, hookimpl\n"
        "class Mine(Attention):\n"
        "    name = 'mine'\n"
        "    def __init__(self, device, spec, limits):\n"
        "        device.kernel(Path(__file__).with_suffix('.cu'), 'mine')\n"
        "    def run(self, *arguments): ...\n"
        "cupyengine_variants = hookimpl(lambda: [Mine])\n"
    )
    code, _, err = cli("run", "run.yaml", plugins=["mine.py"], attention="mine", prompts=["Hi"])
    assert (code, err.count("\n")) == (2, 2)
    assert "mine.cu does not compile" in err and "mine.cu:2:" in err


def test_a_plugin_is_run_once_for_a_whole_matrix(cli, tmp_path):
    (tmp_path / "mine.py").write_text(plugin_files("allocator", "mine")["mine.py"] + "print('loaded')\n")
    config = {"plugins": ["mine.py"], "matrix": {"allocator": ["mine", "paged"]}, "prompts": ["Hi"]}
    code, out, _ = cli("run", "run.yaml", **config)
    assert (code, out.count("loaded")) == (0, 1)


def test_text_cannot_steer_the_terminal_and_is_stored_unaltered(cli, tmp_path):
    prompt = "[bold]\x1b[2J\x9b\u202e\r"
    assert r"[0] [bold]\x1b[2J\x9b\u202e\r" in cli("run", "run.yaml", prompts=[prompt])[1]
    cli("run", "run.yaml", "--output", "out")
    assert lines_of(tmp_path / "out")[0]["prompt"] == prompt


def test_an_output_is_replaced_only_when_asked_and_only_by_a_run_that_starts(cli, tmp_path):
    (out := tmp_path / "out").write_text("precious\n")
    code, _, err = cli("run", "run.yaml", "--output", "out", prompts=["Hi"])
    assert code == 2 and "exists already" in err
    assert "not a row of results" in cli("run", "run.yaml", "--output", "out", "--resume")[2]
    assert cli("run", "run.yaml", "--output", "out", "--overwrite", "--set", "model=./absent")[0] == 2
    assert out.read_text() == "precious\n"
    assert cli("run", "run.yaml", "--output", "out", "--overwrite")[0] == 0
    assert [row["prompt"] for row in lines_of(out)] == ["Hi"]
    assert "not from this config" in cli("run", "run.yaml", "--output", "out", "--resume", prompts=["Ho"])[2]
    with ResultsFile(out, "resume"):
        assert "being written already" in cli("run", "run.yaml", "--output", "out", "--resume")[2]


@pytest.mark.parametrize("victim", ["run.yaml", "p.txt", "link"])
def test_an_input_is_never_replaced(cli, tmp_path, victim):
    (tmp_path / "p.txt").write_text("Hi\n")
    (tmp_path / "link").symlink_to("p.txt")
    code, _, err = cli("run", "run.yaml", "--output", victim, "--overwrite", prompts="p.txt")
    assert code == 2 and f"{victim} is an input of this run" in err
    assert (tmp_path / "p.txt").read_text() == "Hi\n" and "model:" in (tmp_path / "run.yaml").read_text()


def test_rows_can_go_to_standard_output(cli):
    code, out, _ = cli("run", "run.yaml", "--output", "-", prompts=["\x9b\u202e"])
    assert code == 0 and out.isascii() and json.loads(out)["prompt"] == "\x9b\u202e"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full here")
def test_a_full_disk_is_a_clear_error(cli):
    code, _, err = cli("run", "run.yaml", "--output", "/dev/full", prompts=["Hi"])
    assert code == 2 and "No space left on device" in err


SAMPLED = {
    "prompts": [f"Prompt {index} é" for index in range(40)],
    "sampling": {"n": 2, "max_tokens": 10},
    "matrix": {"seed": [1, 2]},
}


def test_the_summary_names_each_variant_that_is_not_the_usual_one(cli):
    def variants(**chosen):
        return re.search("Variants +(.*)", cli("run", "run.yaml", prompts=["Hi"], **chosen)[2])[1]

    assert [each.split()[0] for each in re.split(r", (?![^(]*\))", variants())] == [
        "attention",
        "allocator",
        "linear",
    ]
    named = variants(scheduling="priority", ops={"norm": "reference"})
    assert "scheduling priority" in named and "norm reference" in named


def test_resuming_from_any_byte_gives_the_rows_of_one_clean_run(cli, tmp_path):
    cli("run", "run.yaml", "--output", "clean", **SAMPLED | {"prompts": SAMPLED["prompts"][:4]})
    clean = (tmp_path / "clean").read_bytes()
    for cut in (0, 1, clean.index(b"\n") + 1, *random.Random(0).sample(range(len(clean)), 3), len(clean)):
        (tmp_path / "cut").write_bytes(clean[:cut])
        assert cli("run", "run.yaml", "--output", "cut", "--resume")[0] == 0
        assert (tmp_path / "cut").read_bytes() == clean


PACED = """
import time
from cupyengine.ops.small.embedding import ReferenceEmbedding
from cupyengine.plugin import hookimpl

class Paced(ReferenceEmbedding):
    name = "paced"

    def run(self, *arguments):
        time.sleep(0.01)
        super().run(*arguments)

@hookimpl
def cupyengine_variants():
    return [Paced]
"""


@pytest.mark.slow
def test_killing_a_run_at_random_points_and_resuming(cli, tmp_path):
    (tmp_path / "paced.py").write_text(PACED)  # or on a busy machine the run could end before its signal
    cli("run", "run.yaml", "--output", "clean", **SAMPLED, plugins=["paced.py"], ops={"embedding": "paced"})
    clean, out = (tmp_path / "clean").read_bytes(), tmp_path / "out"
    out.touch()
    command = [sys.executable, "-m", "cupyengine", "run", "run.yaml", "--output", "out", "--resume"]
    points, interrupted = sorted(random.Random(0).sample(range(len(clean) * 3 // 4), 6)), 0
    for point, how in zip(points, [signal.SIGKILL, signal.SIGINT] * 3, strict=True):
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            while process.poll() is None and out.stat().st_size <= point:
                time.sleep(0.002)
            process.send_signal(how)
            process.communicate()
        interrupted += out.stat().st_size < len(clean)
    assert interrupted >= 3
    assert subprocess.run(command).returncode == 0
    assert out.read_bytes() == clean


def test_plugins_lists_variants_and_why_one_is_unavailable(cli, monkeypatch):
    code, out, _ = cli("plugins", "--device", "cpu")
    assert code == 0 and "  flash        bundled " in out and "UNAVAILABLE" not in out
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    (flash,) = [
        line for line in cli("plugins", "--device", "cpu")[1].splitlines() if line.startswith("  flash")
    ]
    assert "UNAVAILABLE: no C++ compiler" in flash


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"cupyengine {__version__}\n")


def test_windows_is_sent_to_wsl(cli, monkeypatch):
    monkeypatch.setattr("cupyengine.extras.sys", SimpleNamespace(platform="win32"))
    assert cli("plugins") == (
        2,
        "",
        "error: cupyengine does not run on Windows itself; install it under WSL 2\n",
    )
