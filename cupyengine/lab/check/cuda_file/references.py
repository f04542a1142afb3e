"""Loads the cases and the right answers for a file's `solve()`: a built-in reference, or the user's."""

import keyword
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cupyengine.device.dtypes import is_float
from cupyengine.device.source.c_types import Parameter
from cupyengine.device.source.signature import host_parameters
from cupyengine.device.source.sources import Source
from cupyengine.errors import InputError, unknown
from cupyengine.lab.check.user_code import explain
from cupyengine.paths import REFERENCES_DIR

Solve = Callable[..., object]
"""Takes what `solve()` does, as NumPy arrays and numbers, and writes its results in place."""

SITES = {"solve": "leetgpu", "solution": "tensara"}
"""Each practice site's folder of references, by the name that it gives the function."""


@dataclass(frozen=True)
class EntryPoint:
    """A file's `solve()` or `solution()`."""

    name: str
    parameters: Sequence[Parameter]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(parameter.declaration for parameter in self.parameters)})"

    @property
    def shape(self) -> list[object]:
        """What a case has to agree with. Sizes may be any kind of integer."""
        return [str(p.dtype) if p.pointer or p.dtype is None else is_float(p.dtype) for p in self.parameters]


@dataclass(frozen=True)
class Reference:
    origin: str
    summary: str
    solve: Solve
    cases: Callable[[], Iterable[Sequence[Any]]]
    signature: str
    is_counted: Callable[..., bool] | None
    """Picks the case that the counts are for. Otherwise it is the largest."""
    mistakes: Mapping[str, Solve]
    """Well-known wrong answers, by what to say of each."""

    def fits(self, entry: EntryPoint) -> bool:
        own = find_entry(Source(Path(self.origin), f"void {self.signature} {{}}", {}))
        return own is not None and own.shape == entry.shape


def find_entry(source: Source) -> EntryPoint | None:
    found = ((name, host_parameters(source, name)) for name in SITES)
    return next((EntryPoint(name, parameters) for name, parameters in found if parameters is not None), None)


def built_in(name: str, entry: EntryPoint) -> Reference:
    """`name` is an exercise, or `SITE/EXERCISE`. Otherwise the name of `entry` gives the site."""
    paths = _built_in_paths(entry)
    chosen = [_load(path, origin) for origin, path in paths.items() if name in (origin, path.stem)]
    if not chosen:
        problem = unknown("reference", name, {path.stem for path in paths.values()})
        raise InputError(f"--as: {problem}. For any other, use --reference")
    if fitting := [reference for reference in chosen if reference.fits(entry)]:
        return fitting[0]
    takes = "".join(f"\n  {reference.origin} is {reference.signature}" for reference in chosen)
    raise InputError(f"{entry} takes {len(entry.parameters)} arguments that do not fit --as {name}:{takes}")


def from_file(path: Path) -> Reference:
    if not path.is_file():
        raise InputError(f"--reference: {path} is not a file")
    return _load(path, path.name)


def suggest(entry: EntryPoint) -> str:
    """The references whose signature fits, or else the start of a new one. It never picks one."""
    fitting: dict[str, Reference] = {}
    for origin, path in _built_in_paths(entry).items():
        if path.stem not in fitting and (reference := _load(path, origin)).fits(entry):
            fitting[path.stem] = reference
    if not fitting:
        return (
            f"no built-in reference fits its {entry.name}(). Complete this one, save it as reference.py, and "
            f"add `--reference reference.py`:\n\n{_starter(entry)}"
        )
    rows = (f"\n  --as {name:<22}{reference.summary}" for name, reference in fitting.items())
    return f"say what its {entry.name}() computes, with `--reference FILE.py` or one of these:{''.join(rows)}"


def _built_in_paths(entry: EntryPoint) -> dict[str, Path]:
    """Those of the entry's own site come first."""
    paths = sorted(REFERENCES_DIR.glob("*/*.py"), key=lambda p: (p.parent.name != SITES[entry.name], p))
    return {f"{path.parent.name}/{path.stem}": path for path in paths}


def _load(path: Path, origin: str) -> Reference:
    try:
        names = runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"{path} failed to import: {explain(error)}") from None
    if missing := [name for name in ("reference", "cases") if not callable(names.get(name))]:
        raise InputError(f"{path} needs a function {missing[0]}; it must define reference() and cases()")
    return Reference(
        *(origin, names["__doc__"] or "", names["reference"], names["cases"]),
        *(names.get("SIGNATURE", ""), names.get("is_counted"), names.get("MISTAKES", {})),
    )


def _starter(entry: EntryPoint) -> str:
    names = [_python_name(parameter.name) for parameter in entry.parameters]
    values = "".join(
        f"            {_starter_value(parameter)},  # {parameter.declaration}\n"
        for parameter in entry.parameters
    )
    return (
        "import numpy as np\n\n\n"
        f"def reference({', '.join(names)}):\n"
        '    raise NotImplementedError("write each output in place, as in `out[:] = ...`")\n\n\n'
        "def cases():\n"
        "    rng = np.random.default_rng(0)\n"
        "    for size in (1, 33, 1000):  # give each array its true shape\n"
        f"        yield (\n{values}        )"
    )


def _python_name(name: str) -> str:
    name = name.replace("#", "argument")
    return f"{name}_" if keyword.iskeyword(name) else name


def _starter_value(parameter: Parameter) -> str:
    dtype = np.dtype(np.uint8) if parameter.dtype is None else parameter.dtype
    if not parameter.pointer:
        return "1.0" if is_float(dtype) else "size"
    if not parameter.read_only:
        return f'np.full(size, {"np.nan" if is_float(dtype) else 0}, "{dtype}")'
    return f'rng.{"standard_normal(size)" if is_float(dtype) else "integers(0, 10, size)"}.astype("{dtype}")'
