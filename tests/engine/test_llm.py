"""The offline API, and what it says to bad input."""

import json
import logging
import shutil
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cupyengine import LLM, SamplingParams
from tests.tiny import FIXTURES, SMALL, blocks_in_use, expected_rows, greedy, tiny_llm, tokens_of

ROWS = expected_rows()


@pytest.fixture(scope="module")
def llm():
    return tiny_llm(max_model_len=100)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "llama", tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_every_form_of_prompt(llm):
    ids = llm.generate("Hello", greedy(1))[0].prompt_token_ids
    assert ids[0] == 0 and len(ids) > 2
    forms = ["Hello", {"prompt": "Hello"}, ids, np.array(ids), {"prompt_token_ids": ids}]
    outputs = llm.generate(forms, greedy(3), use_tqdm=False)
    assert [output.prompt for output in outputs] == ["Hello", "Hello", None, None, None]
    assert tokens_of(outputs) == [tokens_of(llm.generate(form, greedy(3)))[0] for form in forms]
    assert len({tuple(tokens) for tokens in tokens_of(outputs)}) == 1
    assert len({output.request_id for output in outputs}) == 5
    assert llm.generate([]) == []


def test_chat_renders_the_template_and_adds_no_second_bos(llm):
    conversation = [{"role": "user", "content": [{"type": "text", "text": "Hi {{ 7 }}"}]}]
    first, second = llm.chat([conversation, conversation], greedy(2))
    assert first.prompt == second.prompt == "<s><user>Hi {{ 7 }}</s><assistant>"
    assert first.prompt_token_ids.count(0) == 1


def test_a_template_runs_in_a_sandbox(folder):
    (folder / "chat_template.jinja").write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ValueError, match=r"chat template.*unsafe"):
        LLM(folder, **SMALL).chat([{"role": "user", "content": "Hi"}])


def test_every_eos_id_stops_unless_ignored(folder):
    row = ROWS[3]
    edit(folder / "generation_config.json", eos_token_id=[1, row["output"][2]])
    stopped, ignored = LLM(folder, **SMALL).generate(
        [row["prompt"]] * 2, [greedy(ignore_eos=False), greedy()]
    )
    assert (stopped.outputs[0].token_ids, stopped.outputs[0].finish_reason) == (row["output"][:3], "stop")
    assert (ignored.outputs[0].token_ids, ignored.outputs[0].finish_reason) == (row["output"], "length")


def test_logprobs_are_taken_before_temperature_and_filters(llm):
    row = ROWS[1]
    params = SamplingParams(temperature=5, top_k=1, logprobs=3, max_tokens=12)
    completion = llm.generate(row["prompt"], params)[0].outputs[0]
    got = [found[token].logprob for token, found in zip(row["output"], completion.logprobs, strict=True)]
    np.testing.assert_allclose(got, row["float32"][-12:], atol=2e-3)
    assert [[entry.rank for entry in found.values()] for found in completion.logprobs] == [[1, 2, 3]] * 12


def test_prompt_logprobs_cover_a_cached_and_chunked_prompt():
    llm, row = tiny_llm(max_num_seqs=3, max_num_batched_tokens=20), ROWS[4]
    llm.generate(row["prompt"], greedy(1))
    scored = llm.generate(row["prompt"], greedy(1, n=2, prompt_logprobs=0))[0].prompt_logprobs
    assert scored[0] is None
    got = [found[token].logprob for token, found in zip(row["prompt"][1:], scored[1:], strict=True)]
    np.testing.assert_allclose(got, row["float32"][:69], atol=2e-3)


def test_ctrl_c_in_the_middle_of_a_step_leaves_the_engine_usable(monkeypatch):
    llm, row = tiny_llm(), ROWS[4]
    pool = llm._engine.scheduler.allocator.pool
    take = pool.take

    def take_and_interrupt():
        monkeypatch.undo()
        block = take()  # in no table yet
        signal.raise_signal(signal.SIGINT)
        return block

    monkeypatch.setattr(pool, "take", take_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        llm.generate(row["prompt"], greedy())
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert (blocks_in_use(llm), llm.stats()["output_tokens"]) == (0, 0)
    assert tokens_of(llm.generate(row["prompt"], greedy())) == [row["output"]]


def test_unseeded_requests_follow_the_engine_seed_and_their_index():
    first, same, other = (tokens_of(tiny_llm(seed=seed).generate(["Hi", "Hi"])) for seed in (0, 0, 1))
    assert first == same
    assert first[0] != first[1] and first != other


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ([], "prompt 1: the prompt is empty"),
        ([2] * 100, "has 100 tokens.*max_model_len 100"),
        ("x" * 10**6, "has 1,000,000 characters"),
        ([2, 301], "token id 301, outside the vocabulary of 301"),
        ([-1], "token id -1"),
        ([1.5], "must be text or a list of token ids"),
        (None, "must be text or a list of token ids"),
        ({"prompt_ids": [2]}, "did you mean 'prompt_token_ids'"),
        ("\ud83d", "lone surrogate"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_prompt_is_refused_before_any_work_and_the_engine_goes_on(llm, prompt, message):
    before = llm.stats()["output_tokens"]
    with pytest.raises(ValueError, match=message):
        llm.generate(["fine", prompt])
    assert llm.stats()["output_tokens"] == before
    assert tokens_of(llm.generate(ROWS[1]["prompt"], greedy(2))) == [ROWS[1]["output"][:2]]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"temprature": 1}, "unknown key 'temprature' .did you mean 'temperature'"),
        ({"temperature": -1}, "temperature: must be greater than or equal to 0, not -1"),
        ({"temperature": float("nan")}, "temperature: must be a finite number"),
        ({"top_p": 0}, "top_p: must be greater than 0"),
        ({"n": 10**9}, "n: must be less than or equal to 1024"),
        ({"max_tokens": True}, "max_tokens: must be a number, not True"),
        ({"stop": ""}, r"stop\.0: "),
    ],
    ids=str,
)
def test_bad_sampling_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        SamplingParams(**params)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atention": "flash"}, "unknown key 'atention' .did you mean 'attention'"),
        ({"attention": "flsh"}, "unknown attention variant 'flsh' .did you mean 'flash'.*naive"),
        ({"attention": "flash"}, "'flash' cannot serve.*takes bfloat16 or float16, not float32"),
        ({"attention": {"name": "split_kv", "chunks": 64}}, "unknown option 'chunks' .did you mean 'chunk'"),
        (
            {"attention": {"name": "split_kv", "chunk": 5}},
            "'split_kv': chunk must be a positive multiple of 64",
        ),
        ({"attention": {"decod": "naive"}}, "did you mean 'decode'"),
        ({"ops": {"samplr": "reference"}}, "did you mean 'sampler'"),
        ({"dtype": "int8"}, "unknown dtype 'int8'"),
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"tensor_parallel_size": 2}, "tensor_parallel_size: only 1 is supported"),
        ({"max_model_len": 513}, "above the model's max_position_embeddings, 512"),
        ({"allocator": "paged", "enable_prefix_caching": True}, "'paged' does not cache prefixes"),
    ],
    ids=str,
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        tiny_llm(**options)


def test_what_vllm_scripts_pass():
    llm = tiny_llm(dtype="half", tensor_parallel_size=1, trust_remote_code=True, enable_prefix_caching=False)
    options = llm.stats()["options"]
    assert (options["dtype"], options["allocator"], options["attention"]) == ("float16", "paged", "flash")
    assert "auto" not in json.dumps(options)


def cut_off(folder):
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])


def point_outside(folder):
    (folder / "model.safetensors").rename(folder.parent / "model.safetensors")
    index = {"weight_map": {"model.norm.weight": "../model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (
            lambda f: edit(f / "config.json", architectures=["Mamba"]),
            "architecture 'Mamba'.*LlamaForCausalLM",
        ),
        (lambda f: (f / "model.safetensors").unlink(), r"model.safetensors is missing"),
        (lambda f: (f / "config.json").unlink(), r"config.json is missing"),
        (lambda f: (f / "config.json").write_text("{"), r"config.json cannot be read as JSON"),
        (lambda f: (f / "tokenizer.json").write_text("{"), r"tokenizer.json cannot be read"),
        (lambda f: edit(f / "config.json", num_hidden_layers=3), r"has no tensor model\.layers\.2\."),
        (lambda f: edit(f / "config.json", vocab_size=300), r"has shape \[301, 48\], but.*\[300, 48\]"),
        (cut_off, r"model.safetensors is cut off"),
        (point_outside, "not a safetensors file in the model's folder"),
        (shutil.rmtree, "neither a folder nor a hub name"),
    ],
)
def test_a_bad_checkpoint(folder, damage, message):
    damage(folder)
    with pytest.raises(ValueError, match=message):
        LLM(folder, **SMALL)


def test_logits_of_nan_are_an_error_and_not_a_token(folder):
    tensors = load_file(folder / "model.safetensors")
    tensors["model.norm.weight"] = np.full_like(tensors["model.norm.weight"], np.nan)
    save_file(tensors, folder / "model.safetensors")
    llm = LLM(folder, **SMALL)
    with pytest.raises(ValueError, match="the logits are not finite"):
        llm.generate("Hi")
    assert blocks_in_use(llm) == 0


def test_dummy_weights_need_only_a_config(tmp_path):
    shutil.copy(FIXTURES / "llama" / "config.json", tmp_path)
    llm = LLM(tmp_path, load_format="dummy", **SMALL)
    assert len(llm.generate([5, 6], greedy(5))[0].outputs[0].token_ids) == 5
    with pytest.raises(ValueError, match=r"no tokenizer\.json, so prompts must be token ids"):
        llm.generate("Hi")


def test_with_no_compiler_auto_takes_the_references_and_says_so(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    with caplog.at_level(logging.WARNING, "cupyengine"):
        llm = tiny_llm(max_num_batched_tokens=20)
    assert "no C++ compiler was found" in caplog.text
    options = llm.stats()["options"]
    assert {options["attention"], options["linear"], *options["ops"].values()} == {"reference"}
    outputs = llm.generate([row["prompt"] for row in ROWS], greedy(n=2, logprobs=1))
    assert tokens_of(outputs) == [row["output"] for row in ROWS]
    with pytest.raises(ValueError, match=r"'naive' cannot serve.*no C\+\+ compiler"):
        tiny_llm(attention="naive")
