"""The examples in the README, the manual and the notebook run as written. The tutorial has its own test."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cupyengine.paths import CONFIGS_DIR
from cupyengine.runs.run_config import load_runs
from tests.hub_models import needs_smollm2

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

# Each takes half a minute, and another test runs it on the same files.
IN_THE_DEMO = "cupyengine run quickstart"
IN_THE_TUTORIAL = "cupyengine check mine.py"
IN_THE_NOTEBOOK = "cupyengine bench mine.bench.yaml"

VLLM_STYLE = """
from cupyengine import LLM, SamplingParams

prompts = ["Hello, my name is", "The capital of France is"]
sampling_params = SamplingParams(temperature=0.8, top_p=0.95)
llm = LLM(model="HuggingFaceTB/SmolLM2-135M-Instruct", tensor_parallel_size=1, trust_remote_code=True)
for output in llm.generate(prompts, sampling_params):
    assert output.outputs[0].text
    print(f"Prompt: {output.prompt!r}, generated: {output.outputs[0].text!r}")
"""


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert found
    return found


def shell(command, folder, status=0):
    ran = subprocess.run(command, shell=True, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert ran.returncode == status, f"{command}\n{ran.stdout}\n{ran.stderr}"
    return ran.stdout + ran.stderr


def python(code, folder):
    (folder / "example.py").write_text(code)
    return shell("python example.py", folder)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"(?s)```.*?```", "", page.read_text())):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                target
            )


def test_every_bundled_run_config_is_valid():
    configs = [path for path in CONFIGS_DIR.rglob("*.yaml") if path.parent.name != "bench"]
    assert len(configs) > 2
    assert all(load_runs(path) for path in configs)


def test_what_is_left_to_another_test_is_still_there():
    assert f"$ {IN_THE_TUTORIAL}\n" in (ROOT / "docs/tutorial.md").read_text()
    assert f"!{IN_THE_NOTEBOOK}" in (ROOT / "examples/tour.ipynb").read_text()


@pytest.mark.slow
@needs_smollm2
def test_the_demo_answers_sensibly_on_flash(tmp_path):
    printed = shell(f"python -m {IN_THE_DEMO}", tmp_path)
    assert "The capital of France is Paris." in printed
    assert "attention flash" in printed


@pytest.mark.slow
@needs_smollm2
def test_a_script_in_the_style_of_vllm(tmp_path):
    assert python(VLLM_STYLE, tmp_path).count("Prompt: ") == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "expected"),
    [("README.md", "Paris"), ("docs/configuration.md", "Once upon a time"), ("docs/kv-cache.md", "Paris")],
)
@needs_smollm2
def test_python_examples(tmp_path, page, expected):
    assert expected in python("\n".join(blocks(page, "python")), tmp_path)


@pytest.mark.slow
@needs_smollm2
def test_the_config_example(tmp_path):
    (tmp_path / "run.yaml").write_text(blocks("docs/configuration.md", "yaml")[0])
    assert "Run 2 of 2: allocator paged" in shell("cupyengine run run.yaml", tmp_path)


@pytest.mark.slow
@needs_smollm2
def test_the_commands_of_the_readme(tmp_path):
    for line in blocks("README.md", "console")[0].splitlines():
        command = line.removeprefix("$ ").partition("#")[0].strip()
        if command not in (IN_THE_TUTORIAL, IN_THE_NOTEBOOK):
            shell(command, tmp_path)
    assert {"mine.cu", "kv.html"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
@needs_smollm2
def test_the_notebook(tmp_path):
    """All but its `%` lines. A line that starts with `!` goes to the shell, as in a notebook."""
    script = ["import subprocess"]
    for cell in json.loads((ROOT / "examples" / "tour.ipynb").read_text())["cells"]:
        for line in "".join(cell["source"]).splitlines() if cell["cell_type"] == "code" else ():
            if line in (f"!{IN_THE_DEMO}", f"!{IN_THE_TUTORIAL}"):
                continue
            if line.startswith("!"):
                script.append(f"assert subprocess.call({line[1:]!r}, shell=True) == {'should fail' in line}")
            elif not line.startswith("%"):
                script.append(line)
    printed = python("\n".join(script), tmp_path)
    assert "FAIL attention/mine" in printed and "attention mine" in printed
    assert (tmp_path / "report.html").exists()
