"""Writes transformers' answers for the tiny Llama under StreamingLLM's mask, to tests/fixtures/llama/.

pip install torch transformers
python scripts/make_sinks_fixture.py
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

FOLDER = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "llama"
SINKS, WINDOW, OUTPUT_TOKENS = 3, 21, 12


def logprobs(model: Any, tokens: list[int]) -> Any:
    query, key = torch.arange(len(tokens))[:, None], torch.arange(len(tokens))
    seen = (key <= query) & ((key < SINKS) | (query - key < WINDOW))
    mask = torch.zeros(seen.shape).masked_fill(~seen, -torch.inf)[None, None]
    with torch.no_grad():
        return model(torch.tensor([tokens]), attention_mask=mask).logits[0].log_softmax(-1)


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32).eval()
    rng, rows = random.Random(0), []
    shared = rng.choices(range(2, model.config.vocab_size), k=150)
    for prompt in (shared[:17], shared[:70], shared):
        tokens = list(prompt)
        for _ in range(OUTPUT_TOKENS):
            top = logprobs(model, tokens)[-1].topk(2)
            assert top.values[0] - top.values[1] > 5e-3, "rounding could change this token"
            tokens.append(int(top.indices[0]))
        scores = logprobs(model, tokens)[range(len(tokens) - 1), tokens[1:]]
        rounded = [round(score, 5) for score in scores.tolist()]
        rows.append({"prompt": prompt, "output": tokens[len(prompt) :], "float32": rounded})
    (FOLDER / "sinks.json").write_text(json.dumps({"sinks": SINKS, "window": WINDOW, "rows": rows}) + "\n")


if __name__ == "__main__":
    main()
