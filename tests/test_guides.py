"""The guides to the engine and to the cache are true."""

import json
import re

import pytest

from tests.test_manual import ROOT, blocks, shell


@pytest.mark.slow
def test_the_page_from_a_cache_idea_to_a_plot(tmp_path):
    page = (ROOT / "docs/cache-idea.md").read_text()
    page = page.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(ROOT / "tests/fixtures/llama"))
    (tmp_path / "book.txt").write_text(page)
    for name, text in re.findall(r"`(\S+)`:\n\n```yaml\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).write_text(text)
    for command, *shown in map(str.splitlines, blocks("docs/cache-idea.md", "console")):
        assert "".join(shown) in shell(command.removeprefix("$ "), tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "quality.jsonl").read_text().splitlines()]
    assert [row["peak_blocks"] for row in rows] == [5, 9, 5, 9]
    assert rows[0]["quality"]["kl"] > rows[1]["quality"]["kl"] > 0
    assert list(tmp_path.glob("figures/*.pdf"))


def test_the_walk_through_a_request_names_real_files():
    files = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/engine.md").read_text())
    assert len(files) > 12
    assert [file for file in files if not (ROOT / "cupyengine" / file).exists()] == []
