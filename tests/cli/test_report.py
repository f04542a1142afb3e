"""`cupyengine report`"""

import base64
import csv
import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cupyengine.cli import main
from cupyengine.lab.report import writing
from cupyengine.lab.report.inputs import read_inputs
from cupyengine.lab.report.sections import sections
from tests.browser import dom_of, needs_browser
from tests.tiny import greedy, tiny_llm

HOSTILE = '=1+1</td><script>document.title="owned"</script>$\\frac$ <img src=x>'

needs_plots = pytest.mark.skipif(bool(writing.no_plots()), reason="matplotlib is not installed")


def saved_run(times, *, date="2026-01-01T00:00", device="Card", **top):
    """Invented figures in format 1, which every release must read. `times` is by (length, variant), in us."""
    benchmarks = [
        {
            "stats": {"median": time * 1e-6, "iqr": 0},
            "extra_info": {
                "cupyengine": {
                    "format": 1,
                    "suite": "decode",
                    "kind": "attention",
                    "case": f"length:{length}",
                    "axes": {"length": length, "dtype": "float16"},
                    "variant": variant,
                    "baseline": "naive",
                    "device": device,
                    "emulated": False,
                    "timing": "graph",
                    "noise": 0.01,
                    "bytes": length * 10**6,
                    "flops": length * 4 * 10**6,
                    "bandwidth": 2e12,
                    "flop_rate": 5e14,
                    "from_a_later_release": 1,
                }
            },
        }
        for (length, variant), time in times.items()
    ]
    about = {"datetime": date, "commit_info": {"id": "0123456789abcdef", "dirty": False}}
    return {"benchmarks": benchmarks, "cupyengine": {"format": 1, "host": "Host"}} | about | top


TIMES = {(200, "naive"): 500, (200, "flash"): 125, (400, "naive"): 1000, (400, "flash"): 250}


def stats_rows():
    """`num_blocks` only follows from `block_size`."""
    return [
        {
            "options": {"allocator": allocator, "block_size": size, "num_blocks": 1024 // size},
            "output_tokens_per_s": rate * size,
            "ttft_s": {"p50": 1 / size, "p99": None},
        }
        for allocator, rate in (("paged", 1), ({"name": "radix", "eviction": "lru"}, 2))
        for size in (16, 32)
    ]


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """Writes each input to a file, and returns the exit code and standard error."""
    monkeypatch.chdir(tmp_path)

    def call(*inputs, options=()):
        for at, content in enumerate(inputs):
            lines = map(json.dumps, content if isinstance(content, list) else [content])
            Path(f"{at}.json").write_text(content if isinstance(content, str) else "\n".join(lines))
        with pytest.raises(SystemExit) as exit_:
            main(["report", *(f"{at}.json" for at in range(len(inputs))), *options])
        return exit_.value.code, capsys.readouterr().err

    return call


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)  # so that it cannot be found


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.rows, self.images, self.text = set(), [], [], ""
        self.feed(Path("report.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag == "img":
            source = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images.append(ElementTree.fromstring(base64.b64decode(source)))

    def handle_data(self, data):
        self.text += data
        if self.lasttag == "td" and data.strip():
            self.rows[-1].append(data)


def rows_of(pattern):
    (path,) = Path("paper").glob(pattern)
    return list(csv.reader(path.read_text().splitlines()))


@needs_plots
def test_a_page_and_files_for_a_paper(report):
    assert report(saved_run(TIMES), options=["--export", "paper"])[0] == 0
    page = Page()
    assert ["0.json", "2026-01-01 00:00", "0123456789ab", "Card", "Host", "4"] in page.rows
    # 400 MB in 250 us is 1,600 of the 2,000 GB/s.
    assert ["flash", "250 us", "1,600", "6.40", "80.0% memory", "4.00x", "1.0%"] in page.rows
    assert len(page.images) == 3 and not re.search("https?:", Path("report.html").read_text())

    roof = [[float(cell) for cell in row[1:]] for row in rows_of("*roofline.csv") if row[0] == "float16 roof"]
    assert roof == [[2, 4], [250, 500], [500, 500]]
    assert ["naive", "400", "0.001"] in rows_of("*median-s.csv")
    assert ["flash", "length 200", "4.0"] in rows_of("*speedup.csv")
    assert len(rows_of("results.csv")) == 5
    assert [path.read_bytes()[:5] for path in Path("paper").glob("*.pdf")] == [b"%PDF-"] * 3
    assert len([ElementTree.parse(path) for path in Path("paper").glob("*.svg")]) == 3


def test_regressions_are_against_the_earlier_run_on_the_same_device(report, no_plots):
    later = TIMES | {(200, "flash"): 375, (400, "flash"): 255, (400, "naive"): 500}
    other = saved_run(dict.fromkeys(TIMES, 1), date="2026-01-02", device="Other")
    assert report(saved_run(later, date="2026-01-03"), other, saved_run(TIMES))[0] == 0
    assert [row for row in Page().rows if row and row[0] in ("slower", "faster")] == [
        ["slower", "length:200", "flash", "Card", "125 us", "375 us", "+200.0%"],
        ["faster", "length:400", "naive", "Card", "1 ms", "500 us", "-50.0%"],
    ]
    report(saved_run(TIMES), other, options=["--overwrite"])
    assert "so none is compared" in Page().text


@needs_plots
def test_any_figure_of_a_stats_file_against_any_axis(report):
    assert (
        report(stats_rows(), options=["--x", "block_size", "--y", "ttft_s.p50", "--export", "paper"])[0] == 0
    )
    assert rows_of("01-*.csv") == [
        ["series", "block_size", "ttft_s.p50"],
        ["allocator paged", "16", "0.0625"],
        ["allocator paged", "32", "0.03125"],
        ["allocator radix", "16", "0.0625"],
        ["allocator radix", "32", "0.03125"],
    ]
    (section,) = sections(*read_inputs([Path("0.json")]), "allocator", ["output_tokens_per_s"])
    assert section.charts[0].series == {
        "block_size 16": [("paged", 16), ("radix", 32)],
        "block_size 32": [("paged", 32), ("radix", 64)],
    }


def test_the_engines_own_stats_are_read_and_labelled_as_emulated(report, no_plots):
    llm = tiny_llm()
    llm.generate([[1, 2, 3]], greedy(2), use_tqdm=False)
    assert report(llm.stats())[0] == 0
    assert "say nothing about a GPU" in Page().text and Page().rows[1][1:4] == ["cpu", "1", "0"]


@needs_plots
@pytest.mark.parametrize("present", ["report.html", "paper/results.csv"])
def test_nothing_is_replaced_unasked(report, present):
    Path("paper").mkdir()
    Path(present).write_text("mine")
    code, error = report({"options": {}, "elapsed_s": 1}, options=["--export", "paper"])
    assert code == 2 and f"{present} exists already" in error
    assert [path.read_text() for path in Path().rglob("r*.*")] == ["mine"]


def test_simulated_times_are_labelled(report, no_plots):
    assert report({"options": {"device": "simulated"}, "elapsed_s": 1})[0] == 0
    assert "simulated, not measured" in Page().text


def counted(moved, registers=32, **about):
    """An emulated run of `flash`, which has two kernels, at a length whose least bytes are 200 MB."""
    run = saved_run({(200, "flash"): 125}, **about)
    rest = {"launches": 1, "requested_bytes": 1000, "used_bytes": 500, "bank_conflicts": 0}
    rest |= {"constant_replays": 0, "spill_bytes": 0}
    kernels = [
        {"name": "split", "moved_bytes": moved, "registers": 64} | rest,
        {"name": "merge", "moved_bytes": 10**8, "registers": registers} | rest,
    ]
    run["benchmarks"][0]["extra_info"]["cupyengine"] |= {"emulated": True, "kernels": kernels}
    return run


def test_counts_and_their_changes_come_before_the_emulated_times(report, no_plots):
    assert report(counted(2 * 10**8, 96), counted(3 * 10**8, date="2026-01-02"))[0] == 0
    page = Page()
    assert [row for row in page.rows if row and row[0] in ("worse", "better")] == [
        ["worse", "length:200", "flash", "bytes moved", "300,000,000", "400,000,000", "+33.3%"],
        ["better", "length:200", "flash", "registers", "96", "64", "-33.3%"],
    ]
    totals = ["2", "400,000,000 (+33.3%)", "2.00x", "2,000", "50.0%", "0", "64 (-33.3%)", "0"]
    assert page.rows[page.rows.index(["length:200"]) + 1] == ["flash", "in all", *totals]
    assert ["merge", "1", "100,000,000", "1,000", "50.0%", "0", "32", "0"] in page.rows
    assert page.text.rindex("decode: counts") < page.text.rindex("Changes in the times")


def test_a_sweep_marks_its_best_and_what_the_noise_cannot_tell_from_it(report, no_plots):
    run = saved_run({(200, "naive"): 50, (200, "a"): 100, (200, "b"): 101, (200, "c"): 110})
    for benchmark in run["benchmarks"][1:]:
        benchmark["extra_info"]["cupyengine"]["sweep"] = "mine+warps:*"
    report(run)
    assert [row[-1] for row in Page().rows[-4:]] == ["1.0%", "best", "within noise", "1.0%"]


def eval_rows():
    """Invented figures: the exact model, and two windows."""

    def row(retention, blocks, perplexity, kl):
        options = {"model": "org/Tiny", "device": "cpu", "block_size": 16}
        options |= {"max_model_len": 10**5 // blocks, "retention": retention}  # the length only follows
        memory = {"kv_bytes_per_token": 1000, "peak_blocks": blocks, "weight_bytes": 10**6}
        quality = {"perplexity": perplexity, "kl": kl, "top1": 1 - kl, "tokens": 639}
        return {"options": options, "quality": quality, "output_tokens_per_s": 100 / blocks} | memory

    return [
        row("all", 40, 12.88, 0),
        row({"name": "sinks", "window": 256}, 20, 12.901, 0.002),
        row({"name": "sinks", "window": 128}, 10, 14.289, 0.117),
    ]


def charts_of(x=None, *ys):
    return [chart for section in sections(*read_inputs([Path("0.json")]), x, ys) for chart in section.charts]


def test_quality_is_plotted_against_the_memory_that_varies_and_against_speed(report, no_plots):
    assert report(eval_rows())[0] == 0
    row = ["sinks", "256", "12.901", "0.00200", "99.8%", "639", "1 kB", "320 kB", "1 MB", "5"]
    assert row in Page().rows
    found = charts_of()
    assert len(found) == 6 and [(chart.title, chart.context) for chart in found[:2]] == [
        ("Perplexity against peak KV cache", "Tiny"),
        ("Perplexity against output tokens per second", "Tiny [emulated]"),
    ]
    assert charts_of("retention.window", "kl")[0].series == {"": [(256, 0.002), (128, 0.117)]}


@needs_plots
def test_any_quality_figure_against_any_other_for_a_paper(report):
    assert report(eval_rows(), options=["--x", "peak_kv_bytes", "--y", "kl", "--export", "paper"])[0] == 0
    assert rows_of("01-tiny-quality-kl-vs-peak-kv-bytes.csv") == [
        ["series", "peak_kv_bytes", "quality.kl"],
        ["retention all", "640000.0", "0.0"],
        ["retention sinks, window 128", "160000.0", "0.117"],
        ["retention sinks, window 256", "320000.0", "0.002"],
    ]
    (image,) = Page().images
    assert "KL divergence from the exact model against peak KV cache" in "".join(image.itertext())


@needs_plots
def test_needles_are_a_heat_map(report):
    cells = [(512, 1, 1), (256, 0, 1), (256, 1, 1), (512, 0, 0)]
    needle = [dict(zip(("length", "depth", "found"), cell, strict=True)) for cell in cells]
    assert report({"options": {"model": "m"}, "quality": {"needle": needle}})[0] == 0
    assert ["m", "75.0%"] in Page().rows and len(Page().images) == 1
    assert charts_of()[0].series == {"0%": [(256, 1), (512, 0)], "100%": [(256, 1), (512, 1)]}


def hostile_inputs():
    untimed = [{"id": HOSTILE, "refused": True, "reason": HOSTILE}]
    times = {(200, HOSTILE): 1, (200, "_naive"): 2}
    run = saved_run(times, device=HOSTILE, cupyengine={"host": HOSTILE, "untimed": untimed})
    return run, [{"options": {HOSTILE: HOSTILE * at}, "mean_batch": 1} for at in (1, 2)]


@needs_plots
def test_names_stay_text(report):
    assert report(*hostile_inputs(), options=["--export", "paper"])[0] == 0
    page = Page()
    assert "script" not in page.tags and ["0.json", HOSTILE, HOSTILE] in page.rows
    drawn = "".join(text for image in page.images for text in image.itertext())
    assert "<script>" in drawn and "$\\frac$" in drawn and "_naive" in drawn
    assert not [node for image in page.images for node in image.iter() if "script" in node.tag]
    cells = [cell for row in rows_of("results.csv") for cell in row]
    assert f"'{HOSTILE}" in cells and not any(cell.startswith("=") for cell in cells)


@needs_plots
@pytest.mark.slow
@needs_browser
def test_a_browser_runs_nothing_from_a_name(report, tmp_path):
    report(*hostile_inputs())
    dom = dom_of(tmp_path / "report.html")
    assert "<title>cupyengine benchmarks</title>" in dom and "&lt;script&gt;" in dom


def test_without_matplotlib_it_says_so(report, no_plots):
    code, error = report(saved_run(TIMES))
    assert code == 0 and 'pip install ".[plot]"' in error and "only the tables" in Page().text
    assert report(saved_run(TIMES), options=["--export", "paper"])[0] == 2


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", [], "0.json is empty"),
        (json.dumps(saved_run(TIMES), indent=1)[:300], [], "was it cut off or edited?"),
        ("[" * 100_000, [], "not valid JSON"),
        ({"index": 0, "outputs": []}, [], "neither a saved benchmark run nor a row of `--stats`"),
        ([*stats_rows(), 3], [], "0.json:5: this is neither"),
        ({"options": {}, "mean_batch": float("nan")}, [], "mean_batch is not a finite number"),
        ({"options": {}, "mean_batch": "3.5"}, [], "mean_batch is a number in quotes"),
        ({"options": {}, "quality": {"needle": [{"length": 1}]}}, [], "needle.0.depth: this key is required"),
        ({"benchmarks": [{"stats": {"median": 1}}]}, [], "holds none of cupyengine's benchmarks"),
        (saved_run({(1, "naive"): 0}), [], "benchmarks.0.stats.median: must be greater"),
        (saved_run(TIMES, cupyengine={"format": 2}), [], "is in format 2, and this release reads up to 1"),
        (saved_run(TIMES), ["--output", "0.json"], "must end in .html"),
        (saved_run(TIMES), ["gone.json"], "cannot read gone.json"),
        pytest.param(stats_rows(), ["--x", "blocksize"], "did you mean 'block_size'", marks=needs_plots),
        pytest.param(stats_rows(), ["--y", "ttft.p50"], "did you mean 'ttft_s.p50'", marks=needs_plots),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message(report, content, options, message):
    code, error = report(content, options=options)
    assert code == 2 and message in error and not Path("report.html").exists()
