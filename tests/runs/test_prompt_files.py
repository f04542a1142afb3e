"""Prompt files as people save them. The text is never altered."""

import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cupyengine.errors import InputError
from cupyengine.runs.prompts import read_prompts

ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
ENDINGS = st.sampled_from(["\n", "\r\n"])


def prompts_from(alphabet):
    return st.lists(st.text(alphabet, min_size=1, max_size=12).filter(str.strip), min_size=1, max_size=5)


ONE_LINE = " \t,;\"'\\#aé🙂\u2028\x0c1"


def read(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return read_prompts(folder / name)


@settings(max_examples=50)
@given(prompts_from(ONE_LINE), ENCODINGS, ENDINGS, st.booleans())
def test_txt(tmp_path_factory, prompts, encoding, ending, gaps):
    assert (
        read(tmp_path_factory.getbasetemp(), "p.TXT", (ending * (1 + gaps)).join(prompts), encoding)
        == prompts
    )


@settings(max_examples=50)
@given(prompts_from(ONE_LINE + "\r\n"), ENCODINGS, ENDINGS, st.sampled_from([None, "prompt", "Prompt"]))
def test_jsonl(tmp_path_factory, prompts, encoding, ending, key):
    rows = [json.dumps({"id": 1, key: prompt} if key else prompt, ensure_ascii=False) for prompt in prompts]
    assert read(tmp_path_factory.getbasetemp(), "p.jsonl", ending.join([*rows, "", ""]), encoding) == prompts


@settings(max_examples=100)
@given(
    prompts_from(ONE_LINE + "\r\n"),
    ENCODINGS,
    st.sampled_from(",;\t"),
    st.sampled_from([["prompt"], ["id", "PROMPT "], ["Prompt", "note"]]),
    st.sampled_from([[], [["My prompts, 2026"], []]]),
)
def test_csv(tmp_path_factory, prompts, encoding, delimiter, header, title):
    rows = [[prompt if "prompt" in name.lower() else "7" for name in header] for prompt in prompts]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(
        [*title, header, *rows, [""] * len(header)]
    )
    assert read(tmp_path_factory.getbasetemp(), "p.csv", text.getvalue(), encoding) == prompts


def test_a_space_after_each_comma_belongs_to_the_delimiter(tmp_path):
    assert read(tmp_path, "p.csv", 'id, prompt\n1, Hi\n2, " Ho, ho"\n') == ["Hi", " Ho, ho"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.csv", "Prompt #,Prompt\n1,Hi\n2,Ho\n"),
        ("p.csv", "Prompt:,eval set v2\n\nid,prompt\n1,Hi\n2,Ho\n"),
        ("p.csv", "Prompt:;eval set v2\nid;prompt\n1;Hi\n2;Ho\n"),
        ("p.csv", "Prompt:\nHi\nHo\n"),
        ("p.csv", "id:,prompt:\n1,Hi\n2,Ho\n"),
        ("p.csv", "# prompt,kind\nHi,prompt\nHo,other\n"),
        ("p.tsv", "id, or name\tprompt\n1,2\tHi\n3\tHo\n"),
        ("p.csv", "```csv\nprompt\nHi\nHo\n```\n"),
        ("p.TSV", "prompt\nHi\nHo\n"),
        ("p.jsonl", '{"Prompt #": "1", "prompt": "Hi"}\n"Ho"\n'),
    ],
)
def test_neither_a_title_nor_a_count_is_taken_for_the_prompts(tmp_path, name, text):
    assert read(tmp_path, name, text) == ["Hi", "Ho"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "p.csv",
            "Prompt #,Text\n1,Hi\n",
            "has the column prompt; the columns here seem to be 'Prompt #,Text'",
        ),
        ("p.csv", "Prompt:,set 2\n\nid,text\n1,Hi\n", "line 1 reads as a title"),
        ("p.csv", "Prompt,set 2\n,\nid,prompt\n1,Hi\n", "line 1 or 3 could be the header"),
        ("p.csv", "Prompt\nid,prompt\n1,Hi\n", "line 1 or 2 could be the header"),
        ("p.jsonl", '{"Prompt #": "1", "text": "Hi"}', r"p.jsonl:1: a row must be text"),
        ("p.txt", "\n \n", "has no prompts"),
        ("p.csv", "text\nHi\n", "no header line has the column prompt"),
        ("p.csv", "id,prompt\n1,Hi\n2,Hello, you\n", r"p.csv:3: 3 cells, but the header has 2; quote"),
        ("p.csv", 'id,prompt\n1,"Hi\n2,Ho\n', r"p.csv:2: a quote is unbalanced"),
        ("p.csv", "prompt,Prompt\na,b\n", r"p.csv:1: the column prompt is there twice"),
        ("p.jsonl", '"Hi"\n{"prompt": \n', r"p.jsonl:2: each line must be one JSON value"),
        ("p.jsonl", '{"text": "Hi"}', r"p.jsonl:1: a row must be text"),
        ("p.jsonl", '{"prompt": "a", "prompt": "b"}', r"p.jsonl:1: the key 'prompt' is given twice"),
        ("p.jsonl", '{"prompt": "a", "max_tokens": 3}', r"p.jsonl:1: max_tokens cannot be set by row"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, text)
