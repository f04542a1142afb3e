"""What the first release wrote, every later one opens. The files in that folder must never be remade."""

from pathlib import Path

from tests.tiny import FIXTURES

STORED = FIXTURES / "first_release"


def test_a_config_finishes_the_output_that_it_began(cli):
    whole = (STORED / "output.jsonl").read_bytes()
    Path("out.jsonl").write_bytes(b"".join(whole.splitlines(keepends=True)[:4]))
    cli("run", STORED / "run.yaml", "--output", "out.jsonl", "--resume").expect(0, "Resuming after 4 rows")
    assert Path("out.jsonl").read_bytes() == whole


def test_stats_and_a_saved_run_make_a_report(cli):
    cli("report", STORED / "stats.jsonl", STORED / "saved_run.json").expect(0)
    page = Path("report.html").read_text()
    assert "[emulated]" in page
    for cell in ("fused", "naive", "paged", "radix", "reuse"):
        assert f">{cell}</td>" in page
