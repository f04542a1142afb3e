"""The public names are the documented ones, no more and no fewer."""

import inspect
import re

import pytest
import typer

import cupyengine
from cupyengine import plugin, testing
from cupyengine.cli import build_app
from cupyengine.device.source.sources import INCLUDE_DIR, load_program
from tests.commands import ROOT
from tests.release.interface import API, CLASSES, RESULTS, code_words, header_pages, members, schemas, table

MANUAL = " ".join(path.read_text() for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))


def test_every_name_of_the_python_interface():
    names = {*cupyengine.__all__, *testing.__all__, *members(cupyengine.LLM)}.union(*map(members, RESULTS))
    for method in members(cupyengine.LLM):
        names |= inspect.signature(getattr(cupyengine.LLM, method)).parameters.keys() - {"self"}
    assert names - code_words(MANUAL) == set()


def test_every_key_of_a_config_or_a_suite():
    assert {key for schema in schemas().values() for key in schema.model_fields} - code_words(MANUAL) == set()


def test_every_command_and_flag():
    commands = typer.main.get_command(build_app()).commands
    flags = {flag for command in commands.values() for each in command.params for flag in each.opts}
    assert {*commands, *(flag for flag in flags if flag.startswith("--"))} - code_words(MANUAL) == set()


def test_every_name_of_the_plugin_api_and_every_member_that_a_bundled_plugin_uses():
    files = [*ROOT.glob("plugins/*/*.py"), *ROOT.glob("cupyengine/cli/templates/**/*.py.in")]
    used = {name for file in files for name in re.findall(r"(?<!self)\.(\w+)", file.read_text())}
    offered = set().union(*map(members, CLASSES.values()))
    assert {*plugin.__all__, *used & offered} - code_words(API) == set()


@pytest.mark.parametrize(("name", "documented"), table("Members"))
def test_every_documented_member_exists(name, documented):
    assert documented and documented <= members(CLASSES[name])


@pytest.mark.parametrize("name", header_pages())
def test_every_documented_signature_is_in_its_header(name):
    def bare(code):
        return re.sub(r"//.*|__device__|__forceinline__|\s", "", code)

    (code,) = re.findall(r"(?s)```cpp\n(.*?)```", header_pages()[name])
    text = bare(load_program(INCLUDE_DIR / name).text)
    assert [line for line in code.splitlines() if bare(line) not in text] == []
