"""Reading suites, and measuring each kind of them."""

import itertools
import json

import pytest

from cupyengine.engine.engine import Engine
from cupyengine.errors import InputError
from cupyengine.lab.bench.kinds.base import Measured, Refused, Skipped
from cupyengine.lab.bench.kinds.operation_axes import OPERATION_AXES
from cupyengine.lab.bench.kinds.operations import MOST_BYTES, Operations
from cupyengine.lab.bench.kinds.workload import WorkloadAxes
from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.suites.suite import SUITES_DIR, bundled_suites, find_suite, load_suite
from cupyengine.lab.bench.timing import rounds
from cupyengine.lab.bench.timing.rounds import TimeBudget
from cupyengine.registry.kinds import KINDS
from tests.lab.bench.stand_ins import SUITE, CountingDevice, outcomes, write_suite

TINY = f"model: {json.dumps(str(SUITES_DIR / 'tiny-llama'))}, load_format: dummy"


@pytest.fixture(autouse=True)
def no_peers(monkeypatch):
    monkeypatch.setattr("cupyengine.lab.bench.peers._installed", list)


@pytest.fixture
def suite(tmp_path):
    def write(text):
        (tmp_path / "s.yaml").write_text(text)
        return tmp_path / "s.yaml"

    return write


@pytest.fixture
def ticking(monkeypatch):
    """The host's clock moves a quarter of a second each time that it is read."""
    monkeypatch.setattr(rounds, "clock", itertools.count(0, 0.25).__next__)


def ids(path, device):
    return [benchmark.id for benchmark in Run([str(path)], device, TimeBudget()).benchmarks]


def test_ids_are_readable_and_the_variants_of_a_case_stand_together(suite, cpu):
    text = "kind: attention\nvariants: [auto, {name: split_kv, chunk: 64}]\nbaseline: naive\n"
    text += "matrix: {dtype: [fp16, float32], block_size: 32, batch: 1}"
    case = "attention-decode-batch:1-length:128-block_size:32-heads:32-kv_heads:8-head_size:64"
    assert ids(suite(text), cpu) == [
        f"{case}-float16-flash",
        f"{case}-float16-split_kv+chunk:64",
        f"{case}-float16-naive",
        f"{case}-float32-split_kv",
        f"{case}-float32-split_kv+chunk:64",
        f"{case}-float32-naive",
    ]


def test_a_newly_registered_variant_joins_at_the_bundled_sizes(tmp_path, cpu):
    bundled = load_suite(find_suite("conv1d"), cpu)
    groups = load_suite(write_suite(tmp_path, suite="kind: conv1d\nplugins: mine.py"), cpu)
    assert [group.id for group in groups] == [group.id for group in bundled]
    labels = [{each.label for each in found[0].variants} for found in (groups, bundled)]
    assert labels[0] == labels[1] | {"mine"} and "reference" not in labels[0]


def test_a_sweep_is_a_variant_for_each_combination(suite, cpu):
    swept = "{name: cupyengine, num_blocks: 8, sweep: {block_size: [16, 32], allocator: [paged, radix]}}"
    (group,) = load_suite(suite(f"kind: engine\nvariants: [{swept}]\nmatrix: {{{TINY}}}"), cpu)
    assert [each.label for each in group.variants] == [
        f"cupyengine+allocator:{allocator}+block_size:{size}+num_blocks:8"
        for size in (16, 32)
        for allocator in ("paged", "radix")
    ]
    assert {each.sweep for each in group.variants} == {"cupyengine+allocator:*+block_size:*+num_blocks:8"}


def test_suites_that_share_a_case_are_timed_in_turns_and_may_not_share_a_name(tmp_path, monkeypatch):
    def suites(*names):
        for at, name in enumerate(names):
            (folder := tmp_path / f"{name}{at}").mkdir(exist_ok=True)
            yield str(write_suite(folder, name=name, suite=SUITE.replace("mine]", f"{name}]")))

    calls = []
    monkeypatch.setattr(
        Operations,
        "measure",
        lambda self, bench, axes, variants: (
            calls.append(variants) or {each.label: self.validate(each) for each in variants}
        ),
    )
    run = Run(list(suites("one", "two")), CountingDevice(), TimeBudget())
    run.select(run.benchmarks)
    run.outcome(run.benchmarks[-1])
    assert [[each.label for each in variants] for variants in calls] == [["naive", "one", "two"]]
    with pytest.raises(InputError, match=r"'one' is defined twice, by .*one0.* and by .*one1"):
        Run(list(suites("one", "one")), CountingDevice(), TimeBudget())


def test_each_device_gets_its_own_sizes(suite, cpu):
    path = suite("kind: norm\nmatrix: [{batch: 512}, {batch: 1024}]\nemulated: {batch: 2}")
    assert ids(path, cpu) == ["norm-bfloat16-batch:2-size:2048-kernel"]
    t4 = CountingDevice(emulated=False, arch=75)
    assert ids(path, t4) == [f"norm-float16-batch:{batch}-size:2048-kernel" for batch in (512, 1024)]


def test_the_bundled_suites_hold_what_a_gpu_is_judged_on():
    run = Run([], CountingDevice(emulated=False), TimeBudget())
    groups = {benchmark.group for benchmark in run.benchmarks}
    assert {group.suite for group in groups} == set(bundled_suites())
    for suite, least in (("decode", 256e6), ("conv", 200e6), ("conv1d", 200e6)):
        assert (
            least
            <= max(group.axes.case().cost().bytes for group in groups if group.suite == suite)
            < MOST_BYTES
        )
    for shape in ("llama-3.2-1b", "llama-3.1-8b", "qwen3-0.6b", "lfm2-1.2b"):
        for load in ("requests:1-prompt:32-output:128", "requests:256-prompt:100-1024-output:100-1024"):
            assert f"engine-{shape}-dummy-bfloat16-{load}" in {group.id for group in groups}
    assert {group.suite for group in groups if "temperature:1" in group.id and "top_p" in group.id} == {
        "batch1",
        "throughput",
    }


MANY = str(list(range(1, 101)))
BAD = [
    ("kind: atention", r"s.yaml:1: .*did you mean 'attention'"),
    ("kind: conv\nvariant: [naive]", r"s.yaml:2: .*did you mean 'variants'"),
    (
        "kind: attention\nmatrix:\n  batch: 1\n  lenght: 5",
        r"s.yaml:4: .*axis 'lenght' \(did you mean 'length'",
    ),
    ("kind: attention\nvariants:\n- naive\n- flahs", r"s.yaml:4: .*did you mean 'flash'"),
    ("kind: attention\nbaseline: niave", r"s.yaml:2: .*did you mean 'naive'"),
    ("kind: attention\nvariants: [{name: flash, chunck: 3}]", r"did you mean 'chunk'"),
    ("kind: attention\nvariants: [{name: auto, chunck: 3}]", r"did you mean 'chunk'"),
    ("kind: attention\nvariants: [{name: flash, sweep: {chunck: [3]}}]", r"s.yaml:2: .*did you mean 'chunk'"),
    ("kind: attention\nvariants: [{name: flash, sweep: [1, 2]}]", r"sweep must map options to lists"),
    ("kind: attention\nvariants: [{name: flash, sweep: {chunk: []}}]", r"the sweep of chunk has no values"),
    ("kind: attention\nvariants: [{name: flash, chunk: 1, sweep: {chunk: [2]}}]", r"both set and swept"),
    (f"kind: conv\nvariants: [{{sweep: {{a: {MANY}, b: {MANY}}}}}]", r"a sweep of 10,000 combinations"),
    ("kind: attention\nvariants: [3]", r"s.yaml:2: variants.0: must be a variant's name"),
    ("kind: attention\nvariants: []", r"s.yaml:2: the suite selects nothing"),
    ("kind: attention\nmatrix: {batch: []}", r"s.yaml:2: the suite selects nothing"),
    ("kind: attention\nemulated: []", r"s.yaml:2: the suite selects nothing"),
    ("kind: attention\nmatrix: 3", r"s.yaml:2: matrix: must map each axis"),
    ("kind: attention\nmatrix: {heads: 7}", r"7 is not a multiple of kv_heads, 8"),
    ("kind: attention\nmatrix: {batch: [1, 0]}", r"s.yaml:2: batch: must be greater than or equal to 1"),
    ("kind: attention\nmatrix: {batch: [[1]]}", r"s.yaml:2: batch: must be an integer"),
    ("kind: attention\nmatrix: {dtype: flaot16}\nemulated: {batch: 1}", r"did you mean 'float16'"),
    (
        f"kind: attention\nmatrix: {{batch: {MANY}, length: {MANY}, head_size: {MANY}, window: {MANY}}}",
        r"s.yaml:2: 100,000,000 cases of 4 variants pass the limit of 2,000",
    ),
    ("kind: conv\nplugins: [gone.py]", r"s.yaml:2: plugin .*gone.py is not a file"),
    ("kind: allocator\nmatrix: {prompt: 9-3}", r"prompt: must be a length"),
    ("kind: allocator\nmatrix: {requests: 60000, prompt: 100000}", r"the limit is 33,554,432"),
    ("kind: engine\nmatrix: {requests: 1}", r"model: this key is required"),
    ("kind: engine\nmatrix: {model: ./gone}", r"gone is not a folder"),
    ("kind: engine\nvariants: [{name: cupyengine, atention: naive}]", r"did you mean 'attention'"),
    ("kind: engine\nvariants: [{name: cupyengine, attention: niave}]", r"did you mean 'naive'"),
    ("kind: host_step\nvariants: [radix]", r"supported: cupyengine"),
]


@pytest.mark.parametrize(("text", "message"), BAD, ids=[text[:60] for text, _ in BAD])
def test_a_fault_is_named(suite, cpu, text, message):
    with pytest.raises(InputError, match=message):
        load_suite(suite(text), cpu)


def test_a_misspelt_bundled_suite():
    with pytest.raises(InputError, match="did you mean 'decode'"):
        find_suite("decoed")


SMALL = {
    "attention": "{batch: 2, length: 40, skewed: true, heads: 6, kv_heads: 2, phase: prefill}",
    "conv": "{channels: 64, width: 4, silu: true, bias: true, dtype: float16}",
    "conv1d": "{dtype: float32, length: 100}",
    "linear": "{n: 72, k: 576, residual: true}",
    "rope": "{heads: 6, kv_heads: 2}",
    "sampler": "{vocab: 2056, top_k: 5, penalties: true}",
    "logprobs": "{vocab: 2056}",
    "norm": "{size: 576, residual: true}",
}


@pytest.mark.parametrize("kind", [name for name, kind in KINDS.items() if kind.reference])
def test_every_kind_of_operation_is_measured_over_several_copies(suite, kind):
    path = suite(f"kind: {kind}\nvariants: [auto, reference]\nmatrix: {SMALL.get(kind, '{batch: 3}')}")
    found = outcomes(path, CountingDevice(l2_bytes=16))
    assert kind in OPERATION_AXES and len(found) == 2
    assert all(isinstance(outcome, Measured) for outcome in found.values()), found
    assert found["reference"].details["timing"] == "eager"


def test_what_does_not_apply_is_skipped_with_its_reason(suite, cpu):
    path = suite("kind: attention\nvariants: [flash]\nmatrix: {dtype: float32}")
    assert outcomes(path, cpu) == {"flash": Skipped("it takes bfloat16 or float16, not float32")}
    path = suite("kind: attention\nvariants: [naive]\nmatrix: {batch: 256, length: 8192}")
    assert "too large to emulate" in outcomes(path, cpu)["naive"].reason


def test_rounds_have_the_same_lengths_and_other_tokens():
    load = WorkloadAxes(requests=50, prompt="3-5", output=7, shared=4, prefixes=2)
    first, second = load.draw(1000, 0), load.draw(1000, 1)
    assert [len(prompt) for prompt, _ in first] == [len(prompt) for prompt, _ in second]
    assert {(len(prompt), output) for prompt, output in first} == {(7, 7), (8, 7), (9, 7)}
    assert len({tuple(prompt[:4]) for prompt, _ in first}) == 2
    assert len({tuple(prompt[:4]) for prompt, _ in first + second}) == 4


# Four requests of 48 + 16 tokens, one at a time: all but the first find 48 of their 64 in the cache.
SHARING = "requests: 4, shared: 48, prompt: 16, output: 3, max_num_seqs: 1"
HIT_RATE = 3 * 48 / (4 * 64)


@pytest.mark.parametrize(("kind", "name"), [("allocator", "radix"), ("eviction", "lru")])
def test_an_allocator_suite(suite, cpu, ticking, kind, name):
    path = suite(f"kind: {kind}\nvariants: [{name}]\nmatrix: {{{SHARING}}}")
    figures = outcomes(path, cpu)[name].details["figures"]
    assert (figures["hit_rate"], figures["output_tokens_per_s"]) == (HIT_RATE, 12 / 0.25)
    run = Run([str(path)], cpu, TimeBudget())
    assert not run.record(run.benchmarks[0]).emulated


def test_a_wrong_allocator_gets_no_time(suite, cpu, tmp_path):
    (tmp_path / "greedy.py").write_text(
        "from cupyengine.plugin import Allocator, hookimpl\n"
        "class Same(Allocator):\n"
        "    name = 'same'\n"
        "    def reserve(self, seq, upto):\n"
        "        self.tables[seq.id] = [0] * self.limits.blocks_for(upto); return []\n"
        "    def fork(self, parent, child): return None\n"
        "@hookimpl\n"
        "def cupyengine_variants(): return [Same]\n"
    )
    path = suite("kind: allocator\nplugins: [greedy.py]\nvariants: [same]\nmatrix: {}")
    assert isinstance(outcomes(path, cpu)["same"], Refused)


def test_an_engine_suite_counts_only_the_timed_requests(suite, cpu, ticking):
    variants = "[{name: cupyengine, num_blocks: 64}, {name: cupyengine, num_blocks: 64, allocator: paged}]"
    found = outcomes(suite(f"kind: engine\nvariants: {variants}\nmatrix: {{{TINY}, {SHARING}}}"), cpu)
    cached, paged = (outcome.details["figures"] for outcome in found.values())
    assert (cached["hit_rate"], paged["hit_rate"], paged["output_tokens_per_s"]) == (HIT_RATE, 0, 12 / 0.25)
    assert {"ttft_s.p50", "ttft_s.p99", "tpot_s.p50", "tpot_s.p99"} < set(cached)


def test_an_engine_suite_samples_as_its_axes_say(suite, cpu, ticking, monkeypatch):
    asked, prepare = [], Engine.prepare
    monkeypatch.setattr(
        Engine, "prepare", lambda self, *given: asked.append(given[1]) or prepare(self, *given)
    )
    matrix = f"{TINY}, output: 2, temperature: 1, top_p: 0.9"
    found = outcomes(
        suite(f"kind: engine\nvariants: [{{name: cupyengine, num_blocks: 64}}]\nmatrix: {{{matrix}}}"), cpu
    )
    assert [type(outcome) for outcome in found.values()] == [Measured]
    assert (asked[-1].temperature, asked[-1].top_p) == (1, 0.9)


def test_an_engine_with_a_wrong_plugin_gets_no_time(suite, cpu, tmp_path):
    (tmp_path / "idle.py").write_text(
        "from cupyengine.plugin import Attention, hookimpl\n"
        "class Idle(Attention):\n"
        "    name = 'idle'\n"
        "    def run(self, *operands): pass\n"
        "@hookimpl\n"
        "def cupyengine_variants(): return [Idle]\n"
    )
    text = "kind: engine\nplugins: [idle.py]\nvariants: [{name: cupyengine, attention: idle}]\n"
    text += f"matrix: {{{TINY}}}"
    (outcome,) = outcomes(suite(text), cpu).values()
    assert isinstance(outcome, Refused) and outcome.reason.startswith("idle fails on")


def test_a_host_step_suite(suite, cpu, ticking):
    found = outcomes(suite("kind: host_step\nmatrix: {batch: 2, context: 40}"), cpu)
    assert found["cupyengine"].samples == [0.25 / 4] * 2


@pytest.mark.slow
def test_a_startup_suite(suite, cpu, ticking, tmp_path):
    found = outcomes(suite(f"kind: startup\nmatrix: {{{TINY}}}"), cpu)
    assert found["cupyengine"].details["figures"] == {"first_token_s": 0.25}
    (tmp_path / "empty").mkdir()
    found = outcomes(suite("kind: startup\nmatrix: {model: ./empty}"), cpu)
    assert (
        "ended before its first token" in found["cupyengine"].reason
        and "config.json" in found["cupyengine"].reason
    )
