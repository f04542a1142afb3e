"""The public names are the documented ones, no more and no fewer."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import cupyengine
from cupyengine import plugin, testing
from cupyengine.cache.pool import BlockPool
from cupyengine.cli import build_app
from cupyengine.device import Capabilities
from cupyengine.device.sources import INCLUDE_DIR, load_program
from cupyengine.engine import beam_search, outputs
from cupyengine.lab.bench.suite import SUBJECTS, SuiteKeys
from cupyengine.lab.workloads import Synthetic, Trace
from cupyengine.run_config import RunConfig

ROOT = Path(__file__).parent.parent
API = (ROOT / "docs" / "plugins.md").read_text()
MANUAL = " ".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
CLASSES = {name: value for name in plugin.__all__ if isinstance(value := getattr(plugin, name), type)}
CLASSES = {name: value for name, value in CLASSES.items() if value.__module__.startswith("cupyengine")}
CLASSES |= {"BlockPool": BlockPool, "Capabilities": Capabilities}


def code_words(text):
    return set(re.findall(r"--[\w-]+|\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def members(kind):
    assigned = re.findall(r"self\.(\w+)(?::[^=]*)? =", inspect.getsource(kind))
    return {name for name in (*vars(kind), *inspect.get_annotations(kind), *assigned) if name[0] != "_"}


def table(heading):
    """The first two cells of each row under this heading."""
    section = API.partition(f"### {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| ([^|]+)", section)
    assert rows
    return [(name, set(re.findall(r"`(\w+)", cell))) for name, cell in rows]


def test_every_name_of_the_python_interface():
    results = [outputs.RequestOutput, outputs.CompletionOutput, outputs.Logprob]
    results += [beam_search.BeamSearchOutput, beam_search.BeamSearchSequence]
    names = {*cupyengine.__all__, *testing.__all__, *members(cupyengine.LLM)}.union(*map(members, results))
    for method in members(cupyengine.LLM):
        names |= inspect.signature(getattr(cupyengine.LLM, method)).parameters.keys() - {"self"}
    assert names - code_words(MANUAL) == set()


def test_every_key_of_a_config_or_a_suite():
    schemas = [RunConfig, cupyengine.SamplingParams, cupyengine.BeamSearchParams, Synthetic, Trace, SuiteKeys]
    schemas += [subject(kind, []).axes for kind, subject in SUBJECTS.items()]
    assert {key for schema in schemas for key in schema.model_fields} - code_words(MANUAL) == set()


def test_every_command_and_flag():
    commands = typer.main.get_command(build_app()).commands
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts}
    assert {*commands, *(flag for flag in flags if flag.startswith("--"))} - code_words(MANUAL) == set()


def test_every_name_of_the_plugin_api_and_every_member_that_a_bundled_plugin_uses():
    files = [*ROOT.glob("plugins/*/*.py"), *ROOT.glob("cupyengine/templates/*.py.in")]
    used = {name for file in files for name in re.findall(r"(?<!self)\.(\w+)", file.read_text())}
    offered = set().union(*map(members, CLASSES.values()))
    assert {*plugin.__all__, *used & offered} - code_words(API) == set()


@pytest.mark.parametrize(("name", "documented"), table("Members"))
def test_every_documented_member_exists(name, documented):
    assert documented and documented <= members(CLASSES[name])


@pytest.mark.parametrize(("name", "documented"), table("Headers"))
def test_every_documented_header_gives_its_names(name, documented):
    text = load_program(INCLUDE_DIR / name).text
    assert documented - {"defines", "KvSplits"} <= set(re.findall(r"\w+", text))
