"""vLLM's keywords that have no counterpart here. Each passes at the values that ask for nothing."""

from collections.abc import Mapping
from typing import Any

from cupyengine.errors import OptionError, shorten

Neutral = Mapping[str, tuple[Any, ...] | None]
"""By keyword, its values that pass, beside None. In place of the tuple, None lets every value pass."""

ENGINE: Neutral = {
    "code_revision": (),
    "compilation_config": ({},),
    "convert": ("auto", "none"),
    "cpu_offload_gb": (0,),
    "data_parallel_size": (1,),
    "disable_custom_all_reduce": None,
    "disable_log_stats": None,
    "distributed_executor_backend": ("mp", "uni"),
    "download_dir": (),
    "enable_chunked_prefill": (True,),
    "enable_expert_parallel": (False,),
    "enable_lora": (False,),
    "enable_sleep_mode": (False,),
    "hf_overrides": ({},),
    "hf_token": (),
    "limit_mm_per_prompt": None,
    "max_logprobs": None,  # the limit on `logprobs` is fixed, and a request above it is refused
    "max_seq_len_to_capture": None,
    "mm_processor_kwargs": ({},),
    "override_generation_config": ({},),
    "pipeline_parallel_size": (1,),
    "runner": ("auto", "generate"),
    "skip_tokenizer_init": (False,),
    "swap_space": None,  # a preempted sequence is computed again, as in vLLM's V1 engine
    "task": ("auto", "generate"),
    "tokenizer": (),
    "tokenizer_mode": ("auto",),
    "tokenizer_revision": (),
}

SAMPLING: Neutral = {
    "allowed_token_ids": (),
    "bad_words": ([],),
    "best_of": (1,),
    "detokenize": (True,),
    "early_stopping": (False,),
    "extra_args": ({},),
    "guided_decoding": (),
    "length_penalty": (1,),
    "logits_processors": ([],),
    "spaces_between_special_tokens": None,  # none are ever added, as with vLLM's fast tokenizers
    "structured_outputs": (),
    "truncate_prompt_tokens": (),
    "use_beam_search": (False,),
}

SPECULATION: Neutral = {
    "disable_by_batch_size": (),
    "disable_logprobs": None,  # log-probabilities are given whenever a request asks
    "disable_mqa_scorer": (False,),
    "disable_padded_drafter_batch": None,
    "draft_tensor_parallel_size": (1,),
    "speculative_token_tree": (),
}
"""Of `speculative_config`."""

CALLS: Neutral = {
    "chat_template_content_format": ("auto", "string"),
    "guided_options_request": (),
    "lora_request": (),
    "mm_processor_kwargs": ({},),
    "prompt_adapter_request": (),
    "tokenization_kwargs": ({},),
}
"""Of `generate` and `chat`."""


def require_neutral(key: str, value: Any, neutral: Neutral) -> None:
    if value is None or (passing := neutral[key]) is None or value in passing:
        return
    told = "a token" if key == "hf_token" else shorten(value)
    usual = f"only {passing[-1]!r} passes" if passing else "leave it out"
    raise OptionError((key,), f"this is not supported, and it is {told}; {usual}")
