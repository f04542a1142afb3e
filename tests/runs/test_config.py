"""Configs as people save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cupyengine.errors import InputError
from cupyengine.paths import CONFIGS_DIR
from cupyengine.runs.run_config import load_runs

CLEAN = "model: a/b\ndevice: cpu\ndtype: bfloat16\n"
CLEAN += "sampling:\n  temperature: 0.0001\n  max_tokens: 10\nprompts: [Café]\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *sets):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_runs(path, sets)

    return load


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")),
        CLEAN.replace("\n", "\r\n\r\n"),
        CLEAN.replace("cpu", "CPU").replace("bfloat16", "BF16"),
        CLEAN.replace("0.0001", "1e-4").replace(": 10", ": 010"),
        CLEAN.replace("0.0001", "'0.0001'") + "num_blocks: Auto\nattention: AUTO\nplugins:\n",
    ],
    ids=range(9),
)
def test_other_spellings_read_as_the_clean_one(load, content):
    assert load(content)[0].model_dump() == load(CLEAN)[0].model_dump()
    assert load(content)[0].sampling.temperature == 0.0001


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\ndtype: auto\nseed: 2\n", r"c.yaml:3: the key 'seed' is on line 1 too; remove one"),
        ("prompts:\n- fine\n- 42\n", r"c.yaml:3: prompts.1: YAML reads this prompt as 42; put it in quotes"),
        ("prompts:\n- yes\n", r"c.yaml:2: .*as True; put it in quotes"),
        ("prompts:\n- Q: why?\n", r"c.yaml:2: .*as \{'Q': 'why\?'\}; put it in quotes"),
        ("prompts: Hello\n", r"c.yaml:1: prompts: must be a list of prompts, or a .txt"),
        ("sampling:\n  n: 1\n  max_token: 3\n", r"c.yaml:3: sampling: unknown key 'max_token' .did you mean"),
        ("\nmax_num_seqs: many\n", r"c.yaml:2: max_num_seqs: must be an integer, not 'many'"),
        ("\ndevice: gpu\n", r"c.yaml:2: device: unknown device 'gpu'; supported: auto, cpu, cuda"),
        ("sampling:\n\tn: 1\n", r"c.yaml:2: .*indent with spaces"),
        ('prompts: "C:\\Users\\p.txt"\n', r"c.yaml:1: .*use single quotes"),
        ("model: !!python/object/apply:os.getcwd []\n", r"c.yaml:1: this is not valid YAML"),
        ("prompts: [Café]\n".encode("cp1252"), r"c.yaml:1: this is not UTF-8 text; save the file as UTF-8"),
        ("", r"must hold lines of the form `key: value`"),
        ("prompts: [a]\nworkload: {}\n", r"c.yaml:2: give either"),
        ("matrix:\n  seed: [1, x]\n", r"c.yaml:2: seed: must be an integer"),
        ("matrix:\n  seed: 1\n", r"c.yaml:2: matrix.seed must be a list"),
        (f"matrix: {{seed: {list(range(40))}, sampling.seed: {list(range(40))}}}", "1,600 combinations"),
        ("a: " + "[" * 40 + "]" * 40, "limit of 32 levels"),
        ("a: " + "[" * 100_000, "limit of 32 levels|maximum nesting depth"),  # a new libyaml stops it first
        ("a: &a [*a]", "limit of 250,000 values"),
        (
            "k0: &k0 [x]\n" + "".join(f"k{i + 1}: &k{i + 1} [*k{i}, *k{i}]\n" for i in range(60)),
            "aliases expanded",
        ),
        ("#" * (2**22 + 1), "larger than the limit of 4 MiB"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_fault_is_named_with_its_line(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_set_reaches_nested_options_and_takes_the_place_of_an_axis(load):
    config = "allocator: radix\nmatrix: {seed: [1, 2], block_size: [16, 32]}\n"
    runs = load(config, "allocator.eviction=reuse", "seed=7", "sampling.stop=[a]")
    assert [(run.seed, run.block_size, run.sampling.stop) for run in runs] == [(7, 16, ["a"]), (7, 32, ["a"])]
    assert runs[0].allocator == {"name": "radix", "eviction": "reuse"}
    with pytest.raises(InputError, match=r"^--set sampling.n: sampling.n: must be greater"):
        load(config, "sampling.n=0")
    with pytest.raises(InputError, match=r"^--set matrix.seed: seed: must be an integer"):
        load(config, "matrix.seed=[1, x]")


def test_paths_are_relative_to_the_config_or_to_home(load, tmp_path, monkeypatch):
    (tmp_path / "weights").mkdir()
    (home := tmp_path / "home").mkdir()
    (home / "p.txt").write_text("Hi\n")
    monkeypatch.setenv("HOME", str(home))
    (run,) = load("model: weights\nplugins: [a.py, ~/b.py]\nprompts: ~/p.txt\n")
    assert (run.model, run.plugins) == (
        str(tmp_path / "weights"),
        [str(tmp_path / "a.py"), str(home / "b.py")],
    )
    assert run.prompt_list() == ["Hi"]
    monkeypatch.chdir(home)
    assert load("seed: 1", "plugins=[c.py]")[0].plugins == [str(home / "c.py")]
    assert load("seed: 1", "workload={trace: t.csv}")[0].workload == {"trace": str(home / "t.csv")}
    assert load("seed: 1", "matrix.prompts=[p.txt]")[0].prompt_list() == ["Hi"]


def test_a_bundled_config_needs_no_path():
    assert (
        load_runs("quickstart")[0].model_dump() == load_runs(CONFIGS_DIR / "quickstart.yaml")[0].model_dump()
    )
    with pytest.raises(InputError, match="did you mean 'quickstart'"):
        load_runs("quickstrat")


FRAGMENTS = ["seed", "prompts", "matrix", "sampling", "attention", "ops", ": ", "\n", "  ", "- ", *"[]{}"]
FRAGMENTS += [*",1x", "&a ", "*a", "<<", "? ", "'", "2024-13-45", "!!int ", "!!bool ", "0x", *"\x00~."]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
def test_any_text_is_read_or_refused_in_one_line(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.yaml"
    path.write_text("seed: 5\nmodel: " + text)
    try:
        assert load_runs(path)[0].seed is not None
    except InputError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)


@pytest.mark.parametrize(
    "stop", ["###", "### Input", "a #b", "---", "...", "|", ">", "&a", "*", "!", "\n", " ", " Q"]
)
def test_set_keeps_a_stop_string_that_yaml_would_drop(load, stop):
    assert load(CLEAN, f"sampling.stop={stop}")[0].sampling.stop == [stop]


@pytest.mark.parametrize(("typed", "stop"), [("=", []), ("=null", []), (" = a", ["a"]), ('="\\n"', ["\n"])])
def test_set_still_reads_yaml(load, typed, stop):
    assert load(CLEAN, f"sampling.stop{typed}")[0].sampling.stop == stop


def test_text_that_runs_into_a_comment_is_pointed_out(load, caplog):
    load("seed: 1 #mine\nprompts:\n- Fine  # a remark\n- 'Issue #4'\n- Issue #5\nsampling:\n  stop: ###\n")
    assert [message.partition("c.yaml")[2].partition(" as a")[0] for message in caplog.messages] == [
        ":5: YAML reads '#5'",
        ":7: YAML reads '###'",
    ]
