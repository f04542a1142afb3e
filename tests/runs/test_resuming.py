"""`--resume` goes on only with the rows of the same requests."""

import json
from pathlib import Path

import pytest

from tests.tiny import FIXTURES, SMALL

BASE = {"model": str(FIXTURES / "llama"), **SMALL, "sampling": {"max_tokens": 1}}
TRAFFIC = {"requests": 1, "prompt_len": 3, "output_len": 1}


def chat(*texts):
    return {"prompts": [{"messages": [{"role": "user", "content": text} for text in texts]}]}


@pytest.fixture
def run(cli):
    def run(config, *flags):
        Path("run.yaml").write_text(json.dumps(BASE | config))
        return cli("run", "run.yaml", "--output", "out", *flags)

    return run


def drop_hashes():
    """The file as the first release wrote it."""
    rows = [json.loads(line) for line in Path("out").read_text().split("\n")[:-1]]
    Path("out").write_text(
        "".join(json.dumps({k: row[k] for k in row if k != "prompt_hash"}) + "\n" for row in rows)
    )


@pytest.mark.parametrize(
    ("begun", "other"),
    [
        (chat("Hi there"), chat("Hi")),
        (chat("a", "Hi"), chat("b", "Hi")),
        ({"prompts": [[5, 6]]}, {"prompts": [[5, 7]]}),
        ({"prompts": ["Hi"]}, {"prompts": [[5, 7]]}),
        ({"prompts": ["Hi"]}, {"prompts": [{"prompt": "Ho"}]}),
        ({"prompts": ["Hi"]}, {"workload": TRAFFIC}),
        ({"workload": TRAFFIC}, {"workload": TRAFFIC | {"prompt_len": 4}}),
        ({"prompts": ["a"], "matrix": {"seed": [1, 2]}}, {"prompts": ["a", "b"], "matrix": {"seed": [1, 2]}}),
    ],
)
def test_the_rows_of_other_requests_are_refused_and_kept(run, begun, other):
    run(begun).expect(0)
    before = Path("out").read_bytes()
    run(other, "--resume").expect(2, "not from this config")
    run(begun, "--resume").expect(0)
    assert Path("out").read_bytes() == before


def test_a_trace_is_known_by_its_content_and_may_be_read_further(run):
    Path("a.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n0,3,1\n1,4,1\n")
    run({"workload": {"trace": "a.csv", "limit": 1}}).expect(0)
    moved = Path("a.csv").rename("b.csv")
    run({"workload": {"trace": "b.csv"}}, "--resume").expect(0, "Resuming after 1 rows")
    moved.write_text(moved.read_text().replace(",3,", ",5,"))
    run({"workload": {"trace": "b.csv"}}, "--resume").expect(2, "not from this config")


def test_rows_with_no_hash_are_checked_as_far_as_they_can_be(run):
    run({"prompts": [*chat("Hi")["prompts"], [5, 6]]}).expect(0)
    drop_hashes()
    run({"prompts": [*chat("Ho")["prompts"], [5, 6]]}, "--resume").expect(2, "out:1: this row is not from")
    run({"prompts": [*chat("Hi")["prompts"], [5, 6], [7]]}, "--resume").expect(0, "1 of them do not say")
    assert "prompt_hash" not in Path("out").read_text()
