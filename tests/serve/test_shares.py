"""The parts of a run with replicas that need no running Ray."""

import os

import pytest
import ray

from cupyengine.config.options import Options
from cupyengine.engine.build import load
from cupyengine.errors import InputError
from cupyengine.runs.jobs import Job, run_jobs
from cupyengine.runs.run_config import RunConfig
from cupyengine.serve.ray import plugin_files
from cupyengine.serve.ray.cluster import connected, gpus_each
from cupyengine.serve.ray.replica import Replica
from cupyengine.serve.ray.replicas import divide
from tests.serve.answers import ROWS
from tests.serve.harness import TINY
from tests.tiny import greedy


@pytest.mark.parametrize(
    ("count", "replicas", "shares"), [(1, 4, 1), (5, 2, 2), (64, 2, 2), (65, 2, 4), (1000, 3, 33)]
)
def test_shares_cover_the_jobs_in_order_and_evenly(count, replicas, shares):
    found = divide(count, replicas, max_num_seqs=8)
    assert [place for share in found for place in share] == list(range(count))
    sizes = [len(share) for share in found]
    assert len(found) == shares and max(sizes) - min(sizes) <= 1 and max(sizes) <= 32


@pytest.mark.parametrize(
    ("device", "resources", "expected"),
    [
        ("auto", {"CPU": 2}, 0),
        ("auto", {"CPU": 2, "GPU": 2}, 1),
        ("cpu", {"CPU": 2, "GPU": 2}, 0),
        ("auto", {"CPU": 2, "GPU": 1}, "needs a GPU, and this machine has 1"),
        ("cpu", {"CPU": 1}, "needs a CPU, and this machine has 1"),
    ],
)
def test_each_replica_takes_a_gpu_where_there_are_any(monkeypatch, device, resources, expected):
    monkeypatch.setattr(ray, "cluster_resources", lambda: resources)
    run = RunConfig(device=device, replicas=2)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            gpus_each(run)
    else:
        assert gpus_each(run) == expected


def test_the_stats_of_shares_add_up_to_those_of_the_same_work_uncut():
    uncut, cut = (load(Options(**TINY | {"allocator": "paged", "num_blocks": 8})) for _ in range(2))
    jobs = [Job(index, row["prompt"], greedy(40)) for index, row in enumerate(ROWS[:4])]
    shares = []
    for share in (jobs[:1], jobs):
        for loaded in (uncut, cut):
            list(run_jobs(loaded.engine, share))
        shares.append(cut.engine.take_stats())
    shares[0].add(shares[1])
    found, expected = shares[0].as_dict(), uncut.engine.stats.as_dict()
    for timed in ("elapsed_s", "output_tokens_per_s", "ttft_s", "tpot_s"):
        del found[timed], expected[timed]
    assert found == expected and found["preemptions"] > 0


def test_a_replica_runs_its_copy_of_a_plugin_and_names_the_original(tmp_path):
    (plugin := tmp_path.resolve() / "mine.py").write_text(
        "from cupyengine.plugin import Allocator, hookimpl\n"
        "class Mine(Allocator):\n"
        "    name, reserve, fork = 'mine', None, None\n"
        "    def __init__(self, limits): 1 / 0\n"
        "@hookimpl\n"
        "def cupyengine_variants(): return [Mine]\n"
    )
    files = plugin_files.gather([str(plugin)])
    plugin.unlink()
    error = Replica(Options(**TINY, plugins=[plugin], allocator="mine"), files).sizes()
    assert f'File "{plugin}", line 4' in str(error) and "ZeroDivisionError" in str(error)


def test_only_the_files_of_a_plugin_are_gathered(tmp_path, monkeypatch):
    files = {
        "plugin/mine.py": f"TABLE = 'data/table.bin'; OTHER = '{tmp_path}/plugin/notes.txt'; FOLDER = 'data'",
        "plugin/mine.cu": '#include "../common/a.cuh"',
        "plugin/data/table.bin": '"../notes.txt"',
        "common/a.cuh": '#include "a.cuh"',
    }
    for name, text in (files | {"plugin/notes.txt": "private", "plugin/other.py": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    plugins = [str(tmp_path / "plugin" / "mine.py")]
    assert plugin_files.gather(plugins) == {tmp_path / name: text.encode() for name, text in files.items()}

    monkeypatch.setattr(plugin_files, "MAX_BYTES", 50)
    with pytest.raises(InputError, match="install the plugin as a package"):
        plugin_files.gather(plugins)


@pytest.mark.parametrize("gone", ["ray_constants.ENABLE_RAY_CLUSTER", "services.start_api_server"])
def test_a_ray_that_cannot_be_kept_on_loopback_is_not_started(monkeypatch, gone):
    monkeypatch.delattr(f"ray._private.{gone}")
    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("Ray was started"))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "no")
    before = dict(os.environ), ray._private.worker.print_to_stdstream
    with pytest.raises(InputError, match=f"has no ray._private.{gone}"), connected(RunConfig(replicas=2)):
        pass
    assert (dict(os.environ), ray._private.worker.print_to_stdstream) == before
