"""What an approximate variant does to a model: its perplexity on a fixed passage, beside the default's."""

import math
from typing import Any

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.engine.llm import LLM
from cupyengine.lab.check.messages import PluginCheck
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import SMALL_OPERATIONS

PASSAGE = (
    "The ferry left the island at seven, as it did every morning, with the post, two crates of fish and a "
    "schoolteacher named Ingrid. She had made the crossing for eleven years and always sat by the same "
    "window. Halfway over, the engine coughed and stopped. The captain went below with a torch and a "
    "spanner, and the passengers listened to the water against the hull. Ingrid opened her bag and began "
    "to mark the spelling tests. By the time the engine started again she had finished all of them, and "
    "the ferry reached the mainland only twenty minutes late. The post went to the post office, the fish "
    "went to the market, and Ingrid walked up the hill to the school, where the children were waiting."
)


def perplexity_line(job: PluginCheck, kind: str, name: str, model: str) -> str:
    if kind == "conv1d":
        return "perplexity: no model uses conv1d"
    wanted: dict[str, Any] = {"ops": {kind: name}} if kind in SMALL_OPERATIONS else {kind: name}
    common: dict[str, Any] = {"plugins": list(job.files), "device": job.device, "max_num_seqs": 1}
    if getattr(Registry(job.files).named(kind, name), "decode_only", False):
        wanted = {kind: {"decode": name, "prefill": "auto"}}
        common["max_num_batched_tokens"] = 1  # so that every step is a decode
    after, tokens, used = _perplexity(model, common | wanted)
    if kind in used and used[kind] is None:
        return f"perplexity: {model} has no {kind} layer"
    before, _, _ = _perplexity(model, common)
    change = f"{before:.4f} with the default variant, {after:.4f} with this one ({after / before - 1:+.2%})"
    return f"perplexity of {model} on {tokens} tokens: {change}"


def _perplexity(model: str, options: dict[str, Any]) -> tuple[float, int, dict[str, Any]]:
    llm = LLM(model, **options)
    used = llm.stats()["options"]
    passage = PASSAGE[: used["max_model_len"] - 2]  # no token is shorter than a character
    (result,) = llm.generate(passage, SamplingParams(max_tokens=1, prompt_logprobs=0), use_tqdm=False)
    pairs = zip(result.prompt_token_ids, result.prompt_logprobs or (), strict=True)
    scores = [found[token].logprob for token, found in pairs if found]
    return math.exp(-sum(scores) / len(scores)), len(scores), used
