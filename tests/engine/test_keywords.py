"""vLLM's usual keywords and a checkpoint's own settings, on a model whose output is dictated."""

import math
import time

import pytest

from cupyengine import LLM, SamplingParams
from tests.tiny import SMALL
from tests.toy import ID, toy_model

CHAIN = ("▁go", "a", "<|start|>", "b", "c", "</s>")
TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.content }}{% endfor %}{% if add_generation_prompt %} go{% endif %}"
)
HI = [{"role": "user", "content": "up"}]


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return LLM(toy_model(tmp_path_factory.mktemp("toy"), CHAIN, {"chat_template": TEMPLATE}), **SMALL)


def complete(llm, prompt="go", **params):
    return llm.generate(prompt, SamplingParams(temperature=0, **params))[0].outputs[0]


@pytest.mark.parametrize(
    ("params", "text", "reason"),
    [
        ({}, "abc", None),
        ({"skip_special_tokens": False}, "a<|start|>bc", None),
        ({"skip_special_tokens": False, "include_stop_str_in_output": True}, "a<|start|>bc</s>", None),
        ({"stop": "bc"}, "a", "bc"),
        ({"stop": "bc", "include_stop_str_in_output": True}, "abc", "bc"),
        ({"stop": "<|start|>"}, "a", "<|start|>"),
        ({"stop": "t|>b", "skip_special_tokens": False}, "a<|star", "t|>b"),
        ({"stop_token_ids": [ID["b"]]}, "a", ID["b"]),
        ({"stop_token_ids": [ID["b"]], "include_stop_str_in_output": True}, "ab", ID["b"]),
        ({"stop": "b", "min_tokens": 2}, "a", "b"),
        ({"stop": ["b", "bz"], "min_tokens": 3}, "abc", None),
        ({"stop": "bc", "min_tokens": 3}, "a", "bc"),
    ],
)
def test_where_the_text_ends_and_why(llm, params, text, reason):
    output = complete(llm, **params)
    assert (output.text, output.finish_reason, output.stop_reason) == (text, "stop", reason)


def test_the_tokenizers_own_end_token_is_a_stop(tmp_path):
    llm = LLM(toy_model(tmp_path, CHAIN, {"eos_token": "<|start|>"}), **SMALL)
    assert complete(llm).text == "a" and complete(llm, ignore_eos=True, max_tokens=4).text == "abc"


def test_an_empty_prompt_starts_from_bos(llm):
    assert llm.generate("", SamplingParams(max_tokens=1))[0].prompt_token_ids == [ID["<s>"]]


def test_log_probabilities_have_their_sum_and_their_tokens_text(llm):
    (result,) = llm.generate(
        "go",
        SamplingParams(temperature=0, logprobs=0, prompt_logprobs=0, logit_bias={ID["z"]: 30}, max_tokens=2),
    )
    # Neither is the model's own choice: after `go` one token has a logit of 20, and after `z` all have 0.
    assert result.outputs[0].cumulative_logprob == pytest.approx(
        -20 - math.log(301), abs=0.08
    )  # bfloat16 weights
    assert result.outputs[0].logprobs[0][ID["z"]].decoded_token == "z"
    assert result.prompt_logprobs[1][ID["▁go"]].decoded_token == " go"
    assert complete(llm).cumulative_logprob is None


def test_each_request_has_its_times(llm):
    before = time.time()
    results = llm.generate(["go"] * (SMALL["max_num_seqs"] + 1), SamplingParams(temperature=0))
    first, last = results[0].metrics, results[-1].metrics
    assert before - 0.1 < first.arrival_time <= first.first_scheduled_time < first.first_token_time
    assert first.first_token_time < first.finished_time <= last.first_scheduled_time < time.time() + 0.1
    assert last.time_in_queue == last.first_scheduled_time - last.arrival_time


def test_the_keywords_of_chat(llm, tmp_path):
    def prompt(**keywords):
        return llm.chat(HI, SamplingParams(max_tokens=1), lora_request=None, **keywords)[0].prompt

    own = "{{ bos_token }}{{ tools | tojson }}{{ messages[0].content }}."
    (tmp_path / "own.jinja").write_text(own)
    assert prompt() == "<|start|>up go" and prompt(add_generation_prompt=False) == "<|start|>up"
    assert prompt(chat_template=own, tools=[{"a": 1}]) == '<s>[{"a": 1}]up.'
    assert (
        prompt(
            chat_template=str(tmp_path / "own.jinja"),
            add_generation_prompt=False,
            continue_final_message=True,
        )
        == "<s>nullup"
    )
    with pytest.raises(TypeError, match="add_generation"):
        prompt(add_generation=True)


def test_the_tokenizer_is_used_as_transformers_is(llm):
    tokenizer, ids = llm.get_tokenizer(), [ID["<s>"], ID["▁go"], ID["▁up"]]
    assert (
        tokenizer.encode("go up")
        == tokenizer("go up").input_ids
        == tokenizer(["go up"])["input_ids"][0]
        == ids
    )
    assert tokenizer.tokenize("go up") == tokenizer.convert_ids_to_tokens(ids[1:]) == ["▁go", "▁up"]
    assert tokenizer.decode(ids) == "<s> go up" and tokenizer.batch_decode([ids], True) == ["go up"]
    assert tokenizer.convert_tokens_to_ids(["</s>", "a"]) == [tokenizer.eos_token_id, ID["a"]]
    assert tokenizer.get_vocab() == ID and len(tokenizer) == tokenizer.vocab_size == len(ID)
    assert tokenizer.apply_chat_template(HI, tokenize=False, add_generation_prompt=True) == "<|start|>up go"
    assert tokenizer.apply_chat_template([HI]) == [[ID["<|start|>"], ID["▁up"]]]


def test_the_checkpoints_sampling_defaults_serve_a_call_with_no_params(tmp_path, caplog):
    suggested = {"max_new_tokens": 3, "top_k": 1, "top_p": 0, "temperature": 1.0, "do_sample": True}
    llm = LLM(toy_model(tmp_path, ("▁go", "▁go"), generation_config=suggested), **SMALL)
    assert "takes max_tokens 3, top_k 1 from" in caplog.text and "top_p is not used" in caplog.text
    assert llm.get_default_sampling_params() == SamplingParams(max_tokens=3, top_k=1)
    assert llm.generate("go")[0].outputs[0].text == " go" * 3
    assert complete(llm).text == " go" * 16
    assert LLM(tmp_path, generation_config="vllm", **SMALL).get_default_sampling_params() == SamplingParams()


def test_run_keeps_to_its_config_and_says_what_the_checkpoint_suggests(cli, tmp_path):
    toy_model(tmp_path / "toy", ("▁go", "▁go"), generation_config={"max_new_tokens": 3, "top_k": 1})
    (tmp_path / "toy" / "own.jinja").write_text("{{ messages[0].content }} go")
    config = {
        "model": ".",
        "chat_template": "own.jinja",
        "sampling": {"top_k": 2},
        "prompts": [{"messages": HI}],
    }
    (tmp_path / "toy" / "run.yaml").write_text(str(SMALL | config))
    cli("run", "toy/run.yaml").expect(0, "The model suggests max_tokens 3. `run` takes only", " go" * 16)


def test_a_keyword_that_we_lack_passes_only_where_it_asks_for_nothing(tmp_path):
    idle = {"pipeline_parallel_size": 1, "tokenizer": None, "swap_space": 4, "seed": None, "revision": None}
    llm = LLM(toy_model(tmp_path), scheduling_policy="priority", **idle, **SMALL)
    params = SamplingParams(best_of=1, bad_words=None, temperature=0)
    results = llm.generate(["go"] * 9, params, priority=[1] * 8 + [0])
    assert min(results, key=lambda each: each.metrics.first_scheduled_time) is results[-1]
    for call, message in [
        (
            lambda: LLM(tmp_path, pipeline_parallel_size=2),
            "pipeline_parallel_size: .* it is 2; only 1 passes",
        ),
        (lambda: LLM(tmp_path, revision=1.10), "revision: .* put it in quotes"),
        (lambda: SamplingParams(bad_words=["a"]), "bad_words: this is not supported"),
        (lambda: llm.generate("go", lora_request=object()), "lora_request: .* leave it out"),
        (lambda: llm.generate("go", priority=[1, 2]), "priority must be a list of 1 integers"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
