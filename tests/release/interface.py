"""Describes the public interface as plain data, so that a release's description can be stored and compared.

`python -m tests.release.interface > FILE` writes it.
"""

import dataclasses
import inspect
import json
import re
from pathlib import Path

import typer

import cupyengine
from cupyengine import plugin, testing
from cupyengine.cache.pool import BlockPool
from cupyengine.cli import build_app
from cupyengine.device import Capabilities
from cupyengine.engine import beam_search, outputs
from cupyengine.lab.bench.suites.suite import SUITE_KINDS, SuiteKeys
from cupyengine.registry.discovery import Registry
from cupyengine.runs.run_config import RunConfig
from cupyengine.runs.workloads import Synthetic, Trace

DOCS = Path(__file__).parents[2] / "docs"
API = (DOCS / "plugins.md").read_text()

RESULTS = [outputs.RequestOutput, outputs.CompletionOutput, outputs.Logprob]
RESULTS += [beam_search.BeamSearchOutput, beam_search.BeamSearchSequence]
PLUGIN_NAMES = {name: getattr(plugin, name) for name in plugin.__all__}
CLASSES = {
    name: value
    for name, value in PLUGIN_NAMES.items()
    if isinstance(value, type) and value.__module__.startswith("cupyengine")
} | {"BlockPool": BlockPool, "Capabilities": Capabilities}
SCHEMAS = {
    schema.__name__: schema
    for schema in (RunConfig, cupyengine.SamplingParams, cupyengine.BeamSearchParams, Synthetic, Trace)
} | {"suite": SuiteKeys}


def code_words(text):
    return set(re.findall(r"--[\w-]+|\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))))


def members(kind):
    assigned = re.findall(r"self\.(\w+)(?::[^=]*)? =", inspect.getsource(kind))
    return {name for name in (*vars(kind), *inspect.get_annotations(kind), *assigned) if name[0] != "_"}


def table(heading):
    """The first two cells of each row under this heading of the plugin API."""
    section = API.partition(f"### {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"(?m)^\| `([\w.]+)` \| ([^|]+)", section)
    assert rows
    return [(name, set(re.findall(r"`(\w+)", cell))) for name, cell in rows]


def header_pages():
    """The manual's section on each header."""
    sections = re.split(r"(?m)^## `(.*)`$", (DOCS / "headers.md").read_text())
    return dict(zip(sections[1::2], sections[2::2], strict=True))


def schemas():
    return SCHEMAS | {f"{kind} axes": suite_kind(kind, []).axes for kind, suite_kind in SUITE_KINDS.items()}


def signature(function):
    """Each parameter as `name`, `name=default` or `*name`, with a lone `*` before keyword-only ones."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return [
        ("*, " if each.kind is each.KEYWORD_ONLY else "") + str(each) for each in bare if each.name != "self"
    ]


def describe_class(kind, public):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("cupyengine")]
    found = {}
    for name in sorted(filter(public, set().union(*map(members, ours)))):
        value = getattr(kind, name, None)
        found[name] = signature(value) if inspect.isroutine(value) else None
    built_by_plugins = issubclass(kind, plugin.Variant) or dataclasses.is_dataclass(kind)
    if inspect.isfunction(kind.__init__) and (built_by_plugins or kind in (cupyengine.LLM, plugin.KvSplits)):
        found["__init__"] = signature(kind.__init__)
    return found


def describe():
    documented = code_words(API)
    names = {name: describe_class(kind, documented.__contains__) for name, kind in CLASSES.items()}
    names |= {kind.__name__: describe_class(kind, bool) for kind in (cupyengine.LLM, *RESULTS)}
    functions = {name: value for name, value in PLUGIN_NAMES.items() if inspect.isfunction(value)}
    return {
        "modules": {module.__name__: module.__all__ for module in (cupyengine, plugin, testing)},
        "functions": {
            name: signature(each) for name, each in (functions | {"checks": testing.checks}).items()
        },
        "classes": names,
        "abstract": {
            name: sorted(getattr(kind, "__abstractmethods__", ())) for name, kind in CLASSES.items()
        },
        "keys": {
            name: {key: "required" if field.is_required() else repr(field.default) for key, field in fields}
            for name, fields in ((name, schema.model_fields.items()) for name, schema in schemas().items())
        },
        "commands": {
            name: [flag for each in command.params for flag in each.opts if flag.startswith("-")]
            for name, command in typer.main.get_command(build_app()).commands.items()
        },
        "variants": {
            f"{entry.variant.kind}/{entry.variant.name}": [
                each for each in signature(entry.variant) if each.startswith("*, ")
            ]
            for entry in Registry().entries()
        },
        "headers": {name: sorted(code_words(text)) for name, text in header_pages().items()},
    }


if __name__ == "__main__":
    lines = [
        f' "{part}": {{\n'
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in content.items())
        + "\n }"
        for part, content in describe().items()
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
