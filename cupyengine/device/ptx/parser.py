"""Reads the text of a PTX module. It trusts the syntax, which NVIDIA's assembler has checked."""

import codecs
import math
import re

from cupyengine.device.ptx.syntax import BITS, Frames, Function, Instruction, Label, Module, Scope, Variable

_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:\\.|[^"\\])*)"', re.MULTILINE)
_STATEMENT = re.compile(
    r"""\s*(?:
        \.loc\s(?P<loc>[^\n]*)
      | \.(?:version|target|address_size|file)\s[^\n]* | \.section\s[^{]*\{[^}]*\}
      | (?P<brace>[{}])
      | (?P<label>[$%\w]+)\s*:\s*(?:\.branchtargets(?P<targets>[^;]*);)?
      | (?P<function>(?:\.\w+\s+)*?\.(?:entry|func)\b[^{;]*)
      | (?P<directive>\.[^;]*);
      | (?:@\s*(?P<guard>!?\s*[$%\w]+)\s+)?(?P<name>[\w.:]+)(?P<operands>[^;]*);
      | ;
    )""",
    re.VERBOSE,
)
_OPERAND = re.compile(r"(?:[^,{\[(]|\{[^}]*\}|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+")
_HEAD = re.compile(
    r"\.(entry|func)\s*(?:\.attribute\s*\(.*?\)\s*)?(?:\((.*?)\))?\s*([$%\w]+)\s*(?:\((.*?)\))?(.*)"
)
_MODIFIER = re.compile(r"\.(\w+)(?:\s*\([^)]*\))?(?:\s+(\d+)\b)?")
_SPACES = ("global", "const", "shared", "local", "param")

_Location = tuple[str, ...]  # file, line and column


def parse(text: str) -> Module:
    text = _COMMENT.sub(lambda match: match[1] or "", text)
    module, locations = Module(), _Locations(text)
    function, scope = Function("", False, [], [], None), None
    for match in _STATEMENT.finditer(text):
        if match["loc"]:
            locations.read(match["loc"])
        elif match["name"] and scope:
            operands = _OPERAND.findall("".join(match["operands"].split()))
            guard = "".join((match["guard"] or "").split())
            function.body.append(Instruction(match["name"], operands, guard, scope, locations.frames))
        elif match["function"]:
            function, locations.frames = _function(match["function"]), ()
            module.functions.setdefault(function.name, function)
        elif match["brace"] == "{":
            scope = Scope(len(function.scopes), scope)
            function.scopes.append(scope)
            module.functions[function.name] = function
        elif match["brace"] and scope:
            scope = scope.outer
        elif match["targets"] and scope:
            scope.targets[match["label"]] = match["targets"].replace(",", " ").split()
        elif match["label"] and scope:
            scope.labels.add(match["label"])
            function.body.append(Label(match["label"], scope))
        elif (directive := match["directive"]) and directive.startswith(".reg") and scope:
            scope.registers |= _registers(directive)
        elif directive:
            (scope or module).variables.update((each.name, each) for each in _variables(directive))
    return module


def frames_at(text: str, line: int) -> Frames:
    """Where a line of the PTX came from. The text need not be valid."""
    locations = _Locations(text)
    for loc in re.findall(r"\.loc\s(.*)", "\n".join(text.split("\n")[:line])):
        locations.read(loc)
    return locations.frames


class _Locations:
    """Follows `.loc`. An inlined one names the location of its call, which an earlier one has described."""

    def __init__(self, text: str) -> None:
        self.frames: Frames = ()
        self._known: dict[_Location, Frames] = {}
        self._files = {
            number: codecs.escape_decode(name.encode())[0].decode(errors="replace")
            for number, name in _FILE.findall(text)
        }

    def read(self, text: str) -> None:
        own, _, call = text.partition("inlined_at")
        here, called_at = tuple(own.partition(",")[0].split()), tuple(call.split())
        outer = (self._known.get(called_at) or self._frame(called_at)) if called_at else ()
        self._known[here] = frames = self._frame(here) + outer
        self.frames = frames or self.frames

    def _frame(self, location: _Location) -> Frames:
        """Line 0 marks code that the compiler has moved or merged."""
        file, line = location[:2]
        return ((self._files.get(file, ""), int(line)),) if int(line) else ()


def _function(head: str) -> Function:
    match = _HEAD.search(" ".join(head.split()))
    assert match
    kind, results, name, parameters, tuning = match.groups("")
    limit = re.search(r"\.(?:maxntid|reqntid) ([\d, ]+)", tuning)
    return Function(
        name,
        kind == "entry",
        [variable for each in results.split(",") for variable in _variables(each)],
        [variable for each in parameters.split(",") for variable in _variables(each)],
        math.prod(map(int, limit[1].split(","))) if limit else None,
        ".explicitcluster" in tuning or ".reqnctapercluster" in tuning,
    )


def _registers(directive: str) -> dict[str, str]:
    type_name = ".".join(modifier for modifier, _ in _MODIFIER.findall(directive)[1:])
    names = _MODIFIER.sub("", directive).replace(",", " ").split()
    return {re.sub(r"<\d+>", "<>", name): type_name for name in names}


def _variables(directive: str) -> list[Variable]:
    """Nothing for a directive that declares none, or only a texture or a surface."""
    declaration, _, initializer = directive.partition("=")
    modifiers = dict(_MODIFIER.findall(declaration))
    space = next((each for each in modifiers if each in _SPACES), None)
    type_name = next((each for each in modifiers if each in BITS), None)
    if not space or not type_name or "callprototype" in modifiers:
        return []
    itemsize = BITS[type_name] // 8 * (2 if "v2" in modifiers else 4 if "v4" in modifiers else 1)
    # After `.ptr`, an alignment is that of what the parameter points to.
    alignment = itemsize if "ptr" in modifiers else int(modifiers.get("align") or itemsize)
    found = []
    for declarator in _MODIFIER.sub("", declaration).split(","):
        name, *sizes = (part.strip(" \t\n]") for part in declarator.split("["))
        count = math.prod(int(size or 0) for size in sizes)
        found.append(Variable(name, space, type_name, count * itemsize, alignment, initializer.strip()))
    return found
