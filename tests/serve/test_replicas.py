"""`run` on a real Ray that each test, or its fixture, starts on loopback."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import pytest

from cupyengine.paths import CUDA_DIR, PLUGINS_DIR
from tests.serve.harness import COMMAND, ENVIRONMENT, TINY, scripted, write_config

pytestmark = pytest.mark.slow

PATIENCE_S = 900
RAY = {name: value for name, value in ENVIRONMENT.items() if name != "CUPYENGINE_CPU_THREADS"} | {
    "RAY_AUTH_TOKEN": secrets.token_hex(),  # or Ray would keep one in the home folder
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # a process that joins the cluster stays on loopback too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # by default, workers starve on a busy machine
}
HEAD = """
import sys, ray
from cupyengine.runs.run_config import RunConfig
from cupyengine.serve.ray.cluster import connected
with connected(RunConfig(replicas=2, device="cpu")):
    logs = ray._private.worker._global_node.get_logs_dir_path()
    print(ray.get_runtime_context().gcs_address, logs, flush=True)
    sys.stdin.read()
"""

# Eight shares of seven or eight. Samples have no seed, so they are equal only if each keeps its index.
PROMPTS = [[10 + index, *range(200, 207)] for index in range(57)]
PROMPTS += ["Text, \u20ac", "", {"messages": [{"role": "user", "content": "Hello"}]}]
RUN = TINY | {
    "max_num_seqs": 2,
    "prompts": PROMPTS,
    "sampling": {"n": 2, "max_tokens": 12, "ignore_eos": True},
}
COUNTS = ("requests", "rejected", "prompt_tokens", "cached_tokens", "output_tokens")


def run(folder, config, *flags):
    """The process, the rows and the stats."""
    files = folder / "rows.jsonl", folder / "stats.jsonl"
    command = [
        *COMMAND,
        "run",
        write_config(folder, config),
        "--output",
        files[0],
        "--stats",
        files[1],
        *flags,
    ]
    process = subprocess.run(command, env=RAY, capture_output=True, text=True, timeout=PATIENCE_S)
    assert "Traceback" not in process.stderr and process.stdout == "", process.stderr
    return process, *([json.loads(line) for line in file.read_bytes().splitlines()] for file in files)


def processes(folder):
    return list(folder.glob("process-*"))


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    _, rows, [stats] = run(folder, RUN | scripted(folder))
    assert [row["index"] for row in rows if "outputs" not in row] == [58] and len(rows) == len(PROMPTS)
    return rows, stats


@pytest.fixture(scope="module")
def cluster():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], env=RAY, **pipes) as head:
        address, logs = head.stdout.readline().split()
        assert address.startswith("127.0.0.1:")
        # The process that writes this log is the one that asks cloud metadata addresses.
        assert Path(logs, "gcs_server.out").exists() and not Path(logs, "dashboard.log").exists()
        yield {"ray_address": address}


@pytest.mark.parametrize("killed", [False, True])
def test_two_replicas_give_the_rows_of_one_engine(tmp_path, alone, killed):
    victim = tmp_path / f"kill-once-{PROMPTS[33][0]}"
    if killed:
        victim.touch()
    process, rows, [stats] = run(tmp_path, RUN | scripted(tmp_path, company=2) | {"replicas": 2})
    assert rows == alone[0]
    assert not victim.exists() and len(processes(tmp_path)) == 2 + killed
    assert process.returncode == 1 and "2 replicas of" in process.stderr

    assert stats.keys() == alone[1].keys() and stats["options"]["replicas"] == 2
    assert stats["options"]["cpu_threads"] == 1
    assert [stats[key] for key in COUNTS] == [alone[1][key] for key in COUNTS]
    assert sum(stats["kv"].values()) == pytest.approx(1)
    assert 0 < stats["ttft_s"]["p50"] < stats["ttft_s"]["p99"] < stats["elapsed_s"]


def test_a_share_that_always_crashes_stops_the_run_which_can_be_resumed(tmp_path, alone, cluster):
    (victim := tmp_path / f"kill-always-{PROMPTS[33][0]}").touch()
    process, rows, stats = run(tmp_path, RUN | scripted(tmp_path) | cluster)
    assert process.returncode == 2 and "3 times that it ran requests 30 to 36" in process.stderr
    assert (rows, stats) == (alone[0][:30], [])

    victim.unlink()
    _, rows, [stats] = run(tmp_path, RUN | scripted(tmp_path) | cluster | {"replicas": 2}, "--resume")
    assert rows == alone[0] and stats["requests"] == 30


def test_a_workload_runs_on_a_cluster_with_a_plugin_and_its_kernel(tmp_path, cluster):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "mine.cu").write_text('#include "../shared/body.cuh"\n')
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "body.cuh").write_text((CUDA_DIR / "attention" / "naive.cu").read_text())
    source = (PLUGINS_DIR / "attention" / "naive.py").read_text().replace('"naive"', '"mine"')
    source = source.replace('"attention/naive.cu"', 'Path(__file__).parent / "kernels/mine.cu"')
    (tmp_path / "mine.py").write_text("from pathlib import Path\n" + source)

    config = TINY | scripted(tmp_path) | {"attention": "mine", "linear": "library"}
    config["plugins"].append("mine.py")
    config["workload"] = {"requests": 9, "prompt_len": 20, "output_len": 4}
    _, expected, _ = run(tmp_path, config)
    [original] = processes(tmp_path)
    assert original.read_text() == config["plugins"][0]
    original.unlink()

    process, rows, [stats] = run(tmp_path, config | cluster | {"replicas": 2}, "--overwrite")
    assert rows == expected and [len(row["outputs"][0]["token_ids"]) for row in rows] == [4] * 9
    assert process.returncode == 0 and stats["options"]["attention"] == "mine"
    ran_from = {file.read_text() for file in processes(tmp_path)}
    assert ran_from and config["plugins"][0] not in ran_from  # the replicas had copies
    assert process.stderr.count("Decode steps run eagerly") == 1  # because of `library`


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"device": "cuda", "replicas": 2}, "each of the 2 needs a GPU, and the cluster has 0"),
        ({"max_model_len": 513}, "max_model_len 513 is above the model's"),
    ],
)
def test_what_a_cluster_or_a_replica_refuses_is_one_message(tmp_path, cluster, keys, words):
    process, rows, _ = run(tmp_path, RUN | cluster | keys)
    lines = [line for line in process.stderr.splitlines() if "RAY_BACKEND_LOG_LEVEL" not in line]
    assert len(lines) == 1, lines
    assert process.returncode == 2 and words in lines[0] and not rows
