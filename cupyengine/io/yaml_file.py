"""YAML with limits, no duplicate keys, and the line of every value."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml

from cupyengine.errors import InputError, KeyPath, OptionError
from cupyengine.io.text import read_text

MAX_BYTES = 2**22
MAX_DEPTH = 32
MAX_VALUES = 250_000
"""With every alias expanded."""

Validated = TypeVar("Validated")

_MERGE = "tag:yaml.org,2002:merge"


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Numbers as YAML 1.2 and people read them: `1e-4` is one, and `010` is ten."""

    def construct_integer(self, node: yaml.ScalarNode) -> int:
        decimal = re.fullmatch(r"[-+]?[0-9]+", node.value)
        return int(node.value) if decimal else int(self.construct_yaml_int(node))


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE][-+]?[0-9]+$"), list("-+0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)


@dataclass(frozen=True)
class Document:
    """A YAML file's values, with the syntax tree that gives each one's line."""

    source: str
    data: Any
    root: yaml.Node | None
    text: str = ""

    def where(self, *path: str | int) -> str:
        """`file:line` of the deepest part of `path` that is in the file."""
        node, line = self.root, ""
        for key in path:
            if isinstance(node, yaml.MappingNode):
                found = [pair for pair in node.value if pair[0].value == str(key)]
            elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                found = [(item, item) for item in node.value[key : key + 1]]
            else:
                found = []
            if not found:
                break
            line, node = f":{found[-1][0].start_mark.line + 1}", found[-1][1]
        return self.source + line

    def cut_short(self) -> Iterator[tuple[KeyPath, str]]:
        """
        Each value without quotes that runs into a `#` with no space after it, as `Issue #5` does, and that
        rest of the line. To YAML it is a comment, but people put a space after the `#` of those.
        """
        lines, seen = self.text.splitlines(), set()
        todo: list[tuple[KeyPath, yaml.Node | None]] = [((), self.root)]
        for path, node in todo:
            if isinstance(node, yaml.ScalarNode) and not node.style and (end := node.end_mark):
                rest = "".join(lines[end.line : end.line + 1])[end.column :]
                if re.match(r"\s+#\S", rest):
                    yield path, rest.strip()
            elif isinstance(node, yaml.CollectionNode) and id(node) not in seen:
                seen.add(id(node))
                mapping = isinstance(node, yaml.MappingNode)
                items = ((key.value, item) for key, item in node.value) if mapping else enumerate(node.value)
                todo += [((*path, key), item) for key, item in items]

    def error(self, path: KeyPath, problem: object) -> InputError:
        return InputError(f"{self.where(*path)}: {problem}")

    def mapping(self) -> dict[str, Any]:
        """A key with no value counts as absent."""
        if not isinstance(self.data, dict):
            raise InputError(f"{self.source} must hold lines of the form `key: value`")
        return {str(key): value for key, value in self.data.items() if value is not None}

    def validate(self, schema: Callable[..., Validated]) -> Validated:
        try:
            return schema(**self.mapping())
        except OptionError as error:
            raise self.error(error.path, error) from None


def load_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_value(text: str, source: str) -> Any:
    """One value from a command line, where what YAML would drop, such as `###`, is meant as text."""
    typed = text.strip(" ")
    if not text or typed.startswith(("[", "{", "'", '"', "!!")):
        return parse_yaml(text, source).data
    try:
        document = parse_yaml(text, source)
    except InputError:  # as for `*` or `@`
        return text
    whole = isinstance(document.root, yaml.CollectionNode) or (document.root and document.root.value == typed)
    return document.data if whole else text


def parse_yaml(text: str, source: str) -> Document:
    try:
        _check_size(text, source)
        loader = _Loader(text)
        root = loader.get_single_node()
        _check_keys(root, source, set())
        return Document(source, loader.construct_document(root) if root else None, root, text)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        mend = _mend("".join(text.splitlines()[max(line - 1, 0) : line + 1]))
        problem = " ".join(filter(None, (error.context, error.problem)))
        raise InputError(f"{source}:{line + 1}: this is not valid YAML ({problem}); {mend}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # as from `!!int x`
        raise InputError(f"{source}: this is not valid YAML ({' '.join(str(error).split())})") from None


def _mend(lines: str) -> str:
    if "\t" in lines:
        return "indent with spaces, not tabs"
    if "\xa0" in lines:
        return "replace the no-break spaces with plain ones"
    if re.search(r'"[^"]*\\', lines):
        return "a backslash in double quotes starts an escape, so use single quotes"
    if "```" in lines:
        return "remove the lines of backticks"
    return "check the indentation, and quote text with `: ` in it"


def _check_size(text: str, source: str) -> None:
    """Counts from the stream of events, so that nothing large or deep is ever built."""
    total, sizes = 0, dict[str | None, int]()
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, Loader=_Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = MAX_VALUES  # an alias to it from inside it would never end
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 256
            total += sizes[event.anchor]
        if len(opened) > MAX_DEPTH or total > MAX_VALUES:
            limit = (
                f"{MAX_VALUES:,} values, aliases expanded" if total > MAX_VALUES else f"{MAX_DEPTH} levels"
            )
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise InputError(f"{source}:{line}: the file passes the limit of {limit}")


def _check_keys(node: yaml.Node | None, source: str, visited: set[int]) -> None:
    if not isinstance(node, yaml.CollectionNode) or id(node) in visited:
        return
    visited.add(id(node))
    lines: dict[str, int] = {}
    for item in node.value:
        if isinstance(node, yaml.MappingNode):
            key, item = item
            line = key.start_mark.line + 1
            if isinstance(key, yaml.ScalarNode) and key.tag != _MERGE:
                if key.value in lines:
                    first = lines[key.value]
                    raise InputError(
                        f"{source}:{line}: the key {key.value!r} is on line {first} too; remove one"
                    )
                lines[key.value] = line
        _check_keys(item, source, visited)
