"""A plugin round the kernels of a file that was not written as one. Only its author knows the launch."""

import inspect
import os
import re
from pathlib import Path
from string import Template
from typing import Any

from cupyengine import plugin
from cupyengine.device.source.signature import Signature, list_kernels, names_an_instance, read_signature
from cupyengine.device.source.sources import Source, blank_comments, load_program, load_source
from cupyengine.errors import InputError
from cupyengine.io.terminal import printable
from cupyengine.ops.base import Operation

_ONLY_VALID = """
    @classmethod
    def unsupported(cls, device, spec):
        # Cases that are refused here are skipped. Delete this if the kernel pads its input.
        return None if spec.padding == "valid" else f"it takes valid padding, not {spec.padding}"
"""


def wrap_kernels(kind: str, name: str, title: str, path: Path) -> str:
    contracts = (getattr(plugin, export) for export in plugin.__all__)
    contract: Any = next(
        each for each in contracts if isinstance(each, type) and vars(each).get("kind") == kind
    )
    if Operation not in contract.__mro__:
        raise InputError(f"--from needs a kind that has kernels, but {kind} is written in Python alone")
    if not hasattr(contract, "run"):
        raise InputError(f"--from cannot start a variant of {kind}; leave it out to get the template")
    if not path.is_file():
        raise InputError(f"--from: {path} is not a file")
    whole, source = load_program(path.resolve()), load_source(path.resolve(), {})
    if not (kernels := list_kernels(source)):
        raise InputError(f"--from: {path} has no __global__ function")

    loads, launches, dtypes = [], [], set()
    for kernel, template in kernels.items():
        signature = read_signature(source, kernel + _arguments(whole, source, kernel, template))
        attribute = "kernel" if len(kernels) == 1 else f"{kernel.replace('::', '_')}_kernel"
        loads.append(f"        self.{attribute} = self.device.kernel(SOURCE, {signature.name!r})")
        launches += _sketch(attribute, signature)
        dtypes |= {str(p.dtype) for p in signature.parameters if p.pointer and p.dtype in Operation.dtypes}
    names = sorted(dtypes) or ["float32"]
    return Template((Path(__file__).parent / "wrapped.py.in").read_text()).substitute(
        name=name,
        Name=title,
        Contract=contract.__name__,
        imports=", ".join(sorted([*names, "ceil_div", "hookimpl"])),
        dtypes=", ".join(names) + "," * (len(names) == 1),
        source=repr(os.path.relpath(path)),
        unsupported=_ONLY_VALID if kind == "conv1d" else "",
        init=_parameter_names(contract.__init__),
        passed=re.sub(r"=\w+", "", _parameter_names(contract.__init__)),
        run=_parameter_names(contract.run),
        contract="\n".join(_comment(line) for line in (inspect.getdoc(contract.run) or "").splitlines()),
        loads="\n".join(loads),
        launches="\n".join(map(_comment, launches)),
    )


def _arguments(whole: Source, source: Source, kernel: str, template: list[str]) -> str:
    """A template's arguments: those of a launch in the file, or else a guess for the user to correct."""
    if not template:
        return ""
    code = blank_comments(whole.text, literals=True)
    launch = re.search(rf"\b{kernel.rpartition('::')[2]}\s*(<[^;<>]*>)\s*<\s*<\s*<", code)
    if launch and names_an_instance(source, launch[1]):
        return " ".join(launch[1].split())
    guesses = {"typename": "float", "class": "float", "bool": "false"}
    needed = [guesses.get(declared.split()[0], "256") for declared in template if "=" not in declared]
    return f"<{', '.join(needed)}>"


def _sketch(attribute: str, signature: Signature) -> list[str]:
    lines = [f"self.{attribute}.set_constant({name!r}, host_array)" for name in signature.constants]
    lines += [
        f"self.{attribute}(",
        "    ...,  # the grid, such as ceil_div(n, 256)",
        "    ...,  # the thread block",
    ]
    lines += [f"    ...,  # {parameter.declaration}" for parameter in signature.parameters]
    return [*lines, "    shared=0,  # bytes of dynamic shared memory", ")"]


def _comment(line: str) -> str:
    return f"        # {printable(line)}".rstrip()


def _parameter_names(method: Any) -> str:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in parameters)
