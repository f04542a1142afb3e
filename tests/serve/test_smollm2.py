"""The official client, a real server process and a real model."""

import pytest

from cupyengine import LLM, SamplingParams
from tests.hub_models import SMOLLM2, needs_smollm2
from tests.serve.harness import running_server

pytestmark = pytest.mark.slow

OPTIONS = {
    "device": "cpu",
    "dtype": "float32",
    "num_blocks": 32,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 64,
}
PROMPT = "Once upon a time"
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]


@needs_smollm2
def test_the_official_client_gets_the_greedy_text_of_llm(tmp_path):
    llm, greedy = LLM(SMOLLM2, **OPTIONS), SamplingParams(temperature=0, max_tokens=12)
    story, answer = llm.generate(PROMPT, greedy)[0].outputs[0], llm.chat(MESSAGES, greedy)[0].outputs[0]
    del llm
    assert "Paris" in answer.text and (story.finish_reason, answer.finish_reason) == ("length", "stop")

    with running_server(tmp_path, {"model": SMOLLM2, **OPTIONS}) as server, server.client() as client:
        assert [card.id for card in client.models.list()] == [SMOLLM2]
        asked = {"model": SMOLLM2, "temperature": 0, "max_tokens": 12}
        [choice] = client.completions.create(**asked, prompt=PROMPT).choices
        assert (choice.text, choice.finish_reason) == (story.text, "length")
        chunks = client.completions.create(**asked, prompt=PROMPT, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == story.text

        [choice] = client.chat.completions.create(**asked, messages=MESSAGES).choices
        assert (choice.message.content, choice.finish_reason) == (answer.text, "stop")
        chunks = list(client.chat.completions.create(**asked, messages=MESSAGES, stream=True))
        assert "".join(chunk.choices[0].delta.content for chunk in chunks) == answer.text
        assert chunks[-1].choices[0].finish_reason == "stop"
