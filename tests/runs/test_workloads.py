"""Traces as published and as people save them, and synthetic workloads."""

import json
import re
from datetime import datetime
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cupyengine.errors import InputError
from cupyengine.runs.run_config import RunConfig, load_runs
from cupyengine.runs.workloads import workload_jobs
from cupyengine.runs.workloads.timestamps import elapsed_seconds

HEADER = "TIMESTAMP,ContextTokens,GeneratedTokens"
AZURE = f"{HEADER}\r\n2023-11-02 23:59:58.5000000,1374,44\r\n2023-11-13 00:00:01.7500000,96,1009\r\n"
GAP = 10 * 86400 + 3.25


def jobs_of(workload, vocab_size=1000, max_model_len=4096, **keys):
    return workload_jobs(RunConfig(workload=workload, **keys), vocab_size, max_model_len)


def sizes(jobs):
    return [(job.arrival_s, len(job.prompt), job.params.max_tokens) for job in jobs]


def common_prefix(one, other):
    one, other = np.asarray(one.prompt), np.asarray(other.prompt)
    length = min(len(one), len(other))
    return int(np.append(one[:length] != other[:length], True).argmax())


@pytest.fixture
def trace(tmp_path):
    def read(text, name="trace.csv", encoding="utf-8", keys=None, **workload):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return jobs_of({"trace": str(tmp_path / name), "arrivals": "trace"} | workload, **keys or {})

    return read


def mooncake(*rows):
    keys = ("timestamp", "input_length", "output_length", "hash_ids")
    return "".join(json.dumps(dict(zip(keys, row, strict=False))) + "\n" for row in rows)


def test_azure_as_published(trace):
    jobs = trace(AZURE)
    assert sizes(jobs) == [(0, 1374, 44), (GAP, 96, 1009)]
    assert common_prefix(*jobs) == 0
    assert all(job.params.ignore_eos for job in jobs)
    assert sizes(trace(AZURE, arrivals="BURST")) == [(0, 1374, 44), (0, 96, 1009)]
    assert sizes(trace(AZURE + "a torn row", limit=1)) == [(0, 1374, 44)]


def test_max_tokens_caps_only_if_given_and_what_is_too_long_is_refused(trace):
    assert [job.refusal for job in trace(AZURE, keys={"max_model_len": 1418})] == [None, None]
    refusal = "1,374 prompt tokens and 44 of output exceed max_model_len 1,417"
    assert [job.refusal for job in trace(AZURE, keys={"max_model_len": 1417})] == [refusal, None]
    capped = trace(AZURE, keys={"max_model_len": 1417, "sampling": {"max_tokens": 16}})
    assert [(job.params.max_tokens, job.refusal) for job in capped] == [(16, None)] * 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_azure_from_a_spreadsheet(trace, encoding):
    text = (
        "Requests in November;;\n\ngenerated tokens;Timestamp;CONTEXT_TOKENS\n"
        "44,0;02.11.2023 23:59:58,5;1.374\n;;\n1,009E+03;13.11.2023 00:00:01,75; 96\n"
    )
    assert sizes(trace(text, encoding=encoding)) == sizes(trace(AZURE))


@pytest.mark.parametrize(
    "stamps",
    [
        ("2023-11-02T23:59:58.5Z", "2023-11-13T01:00:01.75+01:00"),
        ("2023/11/02 23:59:58.5", "2023/11/13 00:00:01.75"),
        ("11/2/2023 11:59:58.5 PM", "11/13/2023 12:00:01.75 AM"),
        ("02/11/23 23:59:58.5", "13/11/23 00:00:01.75"),
        ("2 Nov 2023 23:59:58.5", "13-Nov-2023 00:00:01.75"),
        ('"November 2, 2023 23:59:58.5"', '"November 13, 2023 00:00:01.75"'),
    ],
    ids=lambda stamps: stamps[0],
)
def test_other_spellings_of_a_date(trace, stamps):
    assert sizes(trace(f"{HEADER}\n{stamps[0]},1374,44\n{stamps[1]},96,1009\n")) == sizes(trace(AZURE))


@given(
    st.lists(st.datetimes(datetime(2023, 1, 1), datetime(2025, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S.%f %p", "%Y.%m.%d %H:%M:%S.%f"]),
)
def test_dates_are_read_rightly_or_called_ambiguous(moments, spelling):
    try:
        seconds = elapsed_seconds(
            "trace", list(enumerate(at.strftime(spelling) for at in moments)), needed=True
        )
    except InputError as error:
        assert "day or the month first" in str(error)
        assert all(at.day <= 12 for at in moments)
    else:
        assert seconds == [(at - min(moments)).total_seconds() for at in moments]


@pytest.mark.parametrize(
    ("stamps", "message"),
    [
        (("01/02/2024 10:00", "02/02/2024 10:00"), ":3: .* could have the day or the month first"),
        (("45246.76", "45246.77"), ":2: .* has no unit"),
    ],
)
def test_a_doubtful_time_matters_only_to_timed_arrivals(trace, stamps, message):
    text = f"{HEADER}\n{stamps[0]},5,5\n{stamps[1]},5,5\n"
    assert sizes(trace(text, arrivals="burst")) == [(0, 5, 5)] * 2
    with pytest.raises(InputError, match=message):
        trace(text)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2023-11-13 01:00,many,4", "ContextTokens must be a whole number of tokens, not 'many'"),
        ("2023-11-13 01:00,5,-4", "GeneratedTokens must be a whole number of tokens, not '-4'"),
        ("2023-11-13 01:00,5.5,4", "ContextTokens must be a whole number"),
        ("2023-11-13 01:00,2.000,4", "ContextTokens '2.000' could be 2 or 2000"),
        ("2023-11-13 01:00,5", "2 cells, but the header has 3"),
        ("2023-11-31 01:00,5,4", "TIMESTAMP '2023-11-31 01:00' is not a date"),
        ("15:46.7,5,4", "TIMESTAMP '15:46.7' is not a date"),
        ("2023-11-13 01:00Z,5,4", "TIMESTAMP '2023-11-13 01:00Z': give all rows a time zone"),
    ],
)
def test_a_malformed_azure_row_is_named_by_its_line(trace, row, message):
    with pytest.raises(InputError, match=re.escape(f"trace.csv:5: {message}")):
        trace(f"{AZURE}\r\n{row}\r\n", arrivals="burst")


def test_equal_hash_ids_are_equal_prefixes(trace):
    rows = [
        (500, 1100, 7, [0, 1, 2]),
        (500, 1300.0, "8", [0.0, "1", 3]),
        (3500, 600, 9, [0, 4]),
        (4000, 600, 1),
    ]
    jobs = trace(mooncake(*rows), "trace.jsonl")
    assert sizes(jobs) == [(0, 1100, 7), (0, 1300, 8), (3, 600, 9), (3.5, 600, 1)]
    assert [common_prefix(jobs[0], other) for other in jobs] == [1100, 1024, 512, 0]
    tokens = np.asarray(jobs[1].prompt)
    assert (tokens.dtype, len(tokens)) == (np.int32, 1300)
    assert 0 <= tokens.min() < 10 and 990 <= tokens.max() < 1000


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (mooncake((0, 513, 1, [0])), "input_length 513 needs 2 hash_ids"),
        (mooncake((0, 5, 1, ["a"])), "hash_ids must be a list of integers"),
        (mooncake((0, True, 1, [0])), "input_length must be a whole number"),
        (mooncake(("noon", 5, 1, [0])), "timestamp must be a number of milliseconds"),
        (mooncake((0, 5)), "the key output_length is missing"),
        ("[1, 2]", "a row must be a JSON object"),
        ('{"timestamp": 0, "input', "each line must be one JSON value"),
    ],
)
def test_a_malformed_mooncake_row_is_named_by_its_line(trace, row, message):
    with pytest.raises(InputError, match=re.escape(f"trace.jsonl:2: {message}")):
        trace(mooncake((0, 5, 1, [0])) + row, "trace.jsonl")


def test_synthetic_draws_follow_their_distributions_and_the_seed():
    workload = {
        "requests": 4000,
        "prompt_len": {"exponential": 161},
        "output_len": {"uniform": [3, 5]},
        "rate": 8,
    }
    drawn = sizes(jobs_of(workload))
    arrivals, prompts, outputs = np.array(drawn).T
    gaps = np.diff(arrivals)
    assert [prompts.mean(), prompts.std()] == pytest.approx([161, 161], rel=0.07)  # three standard errors
    assert [gaps.mean(), gaps.std()] == pytest.approx([1 / 8, 1 / 8], rel=0.07)
    assert set(outputs) == {3, 4, 5}
    assert drawn == sizes(jobs_of(workload)) != sizes(jobs_of(workload, seed=1))


def test_turns_extend_their_conversation_and_all_share_the_system_prompt():
    workload = {"requests": 5, "prompt_len": 10, "output_len": 4, "system_len": 20, "turns": 3, "users": 1}
    jobs = jobs_of(workload, vocab_size=2**31 - 1)
    assert [len(job.prompt) for job in jobs] == [30, 44, 58, 30, 44]
    assert [common_prefix(*pair) for pair in pairwise(jobs)] == [30, 44, 20, 30]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("  trase: a.csv", ":2: workload: unknown key 'trase' (did you mean 'trace'?)"),
        ("  trace: a.csv\n  rate: 3", ":3: workload.rate: this key does not go with `trace`"),
        ("  trace: a.csv\n  arrivals: poisson", ":3: workload.arrivals: unknown arrivals 'poisson'"),
        ("  requests: 3\n  prompt_len: 4", "workload.output_len: this key is required"),
        (
            "  requests: 3\n  output_len: 4\n  prompt_len: long",
            ":4: workload.prompt_len: must be a number of",
        ),
        ("  requests: 3\n  output_len: 4\n  prompt_len: {uniform: [9, 2]}", "the least length first"),
        ("  trace: missing.csv", "missing.csv does not exist; `--set workload.trace=FILE`"),
    ],
)
def test_a_fault_in_the_config_is_named(tmp_path, lines, message):
    (tmp_path / "config.yaml").write_text(f"workload:\n{lines}\n")
    with pytest.raises(InputError, match=re.escape(message)):
        workload_jobs(load_runs(tmp_path / "config.yaml")[0], 100, 100)
