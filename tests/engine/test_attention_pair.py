"""A decode variant serves every generated token, whatever else is in the step."""

import json
from pathlib import Path

from tests.tiny import FIXTURES, expected_rows, greedy, tiny_llm, tokens_of

ROWS = expected_rows()
TWO_KEYS = """
import dataclasses

from cupyengine.ops.attention import ReferenceAttention
from cupyengine.plugin import hookimpl


class TwoKeys(ReferenceAttention):
    name, decode_only, approximate = "two_keys", True, True

    def __init__(self, device, spec, limits):
        super().__init__(device, dataclasses.replace(spec, window=2), limits)


@hookimpl
def cupyengine_variants():
    return [TwoKeys]
"""


def lossy_llm(folder, **options):
    (folder / "two_keys.py").write_text(TWO_KEYS)
    pair = {"decode": "two_keys", "prefill": "auto"}
    return tiny_llm(plugins=[folder / "two_keys.py"], attention=pair, allocator="paged", **options)


def test_a_lossy_decode_variant_is_not_bypassed_beside_a_long_prompt(tmp_path):
    short, long = ROWS[1], list(range(2, 102))
    (alone,) = tokens_of(lossy_llm(tmp_path).generate([short["prompt"]], greedy()))
    assert alone != short["output"]

    llm = lossy_llm(tmp_path, max_num_batched_tokens=8)  # the long prompt's chunks share all 11 decode steps
    assert tokens_of(llm.generate([short["prompt"], long], [greedy(), greedy(1)]))[0] == alone
    served = llm.stats()["attention_tokens"]
    assert served["two_keys"] == 11 + 1  # the first chunk of the long prompt is one token
    assert sum(served.values()) == len(short["prompt"]) + 11 + len(long)


def test_the_summary_says_when_a_variant_served_nothing(cli):
    config = {"model": str(FIXTURES / "llama"), "dtype": "float32", "device": "cpu", "num_blocks": 8}
    config |= {"prompts": [[5, 6, 7]], "sampling": {"max_tokens": 1}}
    Path("run.yaml").write_text(
        json.dumps(config | {"attention": {"decode": "naive", "prefill": "split_kv"}})
    )
    cli("run", "run.yaml").expect(0, "naive served NO token", "split_kv served 3 tokens")
