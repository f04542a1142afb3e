"""Reads a suite, and expands it into cases, each with its variants."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from cupyengine.config.options import WantedVariant
from cupyengine.config.schema import Schema, word
from cupyengine.device import Device
from cupyengine.errors import InputError, KeyPath, OptionError, shorten, unknown
from cupyengine.io.yaml_file import Document, load_yaml
from cupyengine.lab.bench.kinds.allocators import Allocators
from cupyengine.lab.bench.kinds.base import SuiteKind, VariantUnderTest
from cupyengine.lab.bench.kinds.drafters import Drafters
from cupyengine.lab.bench.kinds.engines import Engines
from cupyengine.lab.bench.kinds.host_steps import HostSteps
from cupyengine.lab.bench.kinds.operation_axes import OPERATION_AXES
from cupyengine.lab.bench.kinds.operations import Operations
from cupyengine.lab.bench.kinds.startup import Startup
from cupyengine.lab.bench.suites.axes import Axes
from cupyengine.paths import SUITES_DIR, find_yaml, user_path, yaml_files
from cupyengine.registry.choice import split_wanted

MAX_BENCHMARKS = 2000
"""Cases times variants, in one suite."""

SUITE_KINDS: dict[str, type[SuiteKind]] = {
    **dict.fromkeys(OPERATION_AXES, Operations),
    "allocator": Allocators,
    "eviction": Allocators,
    "retention": Allocators,
    "scheduling": Allocators,
    "drafter": Drafters,
    "engine": Engines,
    "startup": Startup,
    "host_step": HostSteps,
}


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _matrix(value: Any) -> Any:
    if not all(isinstance(part, dict) for part in _listed(value)):
        raise ValueError(f"must map each axis to a value or a list of values, not {shorten(value)}")
    return value


_Matrix = Annotated[Any, PlainValidator(_matrix)]


class SuiteKeys(Schema):
    kind: Annotated[str, word("kind", *SUITE_KINDS)]
    plugins: Annotated[list[str], BeforeValidator(_listed)] = []
    variants: Annotated[list[WantedVariant], BeforeValidator(_listed)] = ["all"]
    baseline: WantedVariant = None
    matrix: _Matrix = None
    emulated: _Matrix = None


@dataclass(frozen=True, eq=False)
class Group:
    """One case, and the variants that are compared on it."""

    suite: str
    suite_kind: SuiteKind
    axes: Axes
    variants: list[VariantUnderTest]
    baseline: str

    @property
    def id(self) -> str:
        return f"{self.suite_kind.kind}-{self.axes.id}"


@dataclass(frozen=True)
class _Grid:
    """One mapping of axes, and where it was written."""

    path: Path
    document: Document
    where: KeyPath
    axes: dict[Any, list[Any]]

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))


def bundled_suites() -> dict[str, Path]:
    return yaml_files(SUITES_DIR)


def find_suite(name: str) -> Path:
    return find_yaml("suite", name, bundled_suites())


def load_suite(path: Path, device: Device) -> list[Group]:
    """The sizes for the other kind of device are checked too, so that a slip in them shows anywhere."""
    document = load_yaml(path)
    keys = document.validate(SuiteKeys)
    try:
        suite_kind = SUITE_KINDS[keys.kind](keys.kind, [str(_beside(path, file)) for file in keys.plugins])
    except InputError as error:
        raise document.error(("plugins",), error) from None
    wanted = [
        tested
        for at, variant in enumerate(keys.variants)
        for tested in _read_variants(document, ("variants", at), suite_kind, variant)
    ]
    if not wanted:
        raise document.error(("variants",), "the suite selects nothing: it has no variants")
    baseline = (
        _read_variants(document, ("baseline",), suite_kind, keys.baseline)[0] if keys.baseline else wanted[0]
    )
    wanted += [baseline] * (baseline not in wanted)

    cases: dict[bool, list[Axes]] = {}
    for emulated in (False, True):
        grids = _grids(path, document, keys, emulated)
        if (count := sum(grid.size for grid in grids)) * len(wanted) > MAX_BENCHMARKS:
            problem = f"{count:,} cases of {len(wanted):,} variants"
            raise document.error(
                grids[0].where[:1], f"{problem} pass the limit of {MAX_BENCHMARKS:,} benchmarks"
            )
        cases[emulated] = [axes.on(device) for grid in grids for axes in _expand(grid, suite_kind)]
    if not cases[device.capabilities.emulated]:
        key = "emulated" if device.capabilities.emulated and keys.emulated is not None else "matrix"
        raise document.error((key,), f"the suite selects nothing: `{key}` has no cases")

    groups = []
    for axes in dict.fromkeys(cases[device.capabilities.emulated]):
        try:
            *decided, against = (_decide(suite_kind, device, axes, each) for each in (*wanted, baseline))
        except InputError as error:
            raise document.error(("variants",), f"{axes.id}: {error}") from None
        variants = {tested.label: tested for tested in decided}
        variants |= {tested.label: tested for tested in decided if tested.sweep}  # if also listed alone
        groups.append(
            Group(path.stem.removesuffix(".bench"), suite_kind, axes, list(variants.values()), against.label)
        )
    return groups


def _beside(suite: Path, name: str) -> Path:
    return (suite.parent / user_path(name)).resolve()


def _read_variants(
    document: Document, where: KeyPath, suite_kind: SuiteKind, wanted: Any
) -> list[VariantUnderTest]:
    if wanted == "all":
        return [VariantUnderTest(name) for name in suite_kind.names()]
    try:
        variants = _swept(suite_kind, VariantUnderTest(*split_wanted(suite_kind.kind, wanted)))
        for tested in variants:
            if tested.name != "auto":
                suite_kind.validate(tested)
    except InputError as error:
        raise document.error(where, error) from None
    return variants


def _swept(suite_kind: SuiteKind, tested: VariantUnderTest) -> list[VariantUnderTest]:
    """A variant for each combination of the values under `sweep`."""
    if "sweep" not in tested.options:
        return [tested]
    with suppress(InputError):
        suite_kind.validate(tested)
        return [tested]  # it has an option of its own by that name
    fixed = dict(tested.options)
    sweep = fixed.pop("sweep")
    if not (isinstance(sweep, dict) and sweep and all(isinstance(option, str) for option in sweep)):
        raise InputError(
            f"sweep must map options to lists of values, as in {{warps: [2, 4, 8]}}, not {shorten(sweep)}"
        )
    values = {option: _listed(each) for option, each in sweep.items()}
    for option in values:
        if option in fixed:
            raise InputError(f"{option} is both set and swept; keep one of the two")
        if not values[option]:
            raise InputError(f"the suite selects nothing: the sweep of {option} has no values")
    if (count := math.prod(map(len, values.values()))) > MAX_BENCHMARKS:
        raise InputError(
            f"a sweep of {count:,} combinations passes the limit of {MAX_BENCHMARKS:,} benchmarks"
        )
    name = VariantUnderTest(tested.name, fixed | dict.fromkeys(values, "*")).label
    return [
        VariantUnderTest(tested.name, fixed | dict(zip(values, combination, strict=True)), name)
        for combination in itertools.product(*values.values())
    ]


def _decide(suite_kind: SuiteKind, device: Device, axes: Axes, tested: VariantUnderTest) -> VariantUnderTest:
    if tested.name == "auto":
        suite_kind.validate(tested := replace(tested, name=suite_kind.default(device, axes)))
    return tested


def _grids(path: Path, document: Document, keys: SuiteKeys, emulated: bool) -> list[_Grid]:
    key = "emulated" if emulated and keys.emulated is not None else "matrix"
    if (matrix := getattr(keys, key)) is None:
        return _bundled_grids(keys.kind, emulated) or [_Grid(path, document, ("matrix",), {})]
    places: Sequence[KeyPath] = (
        [(key, at) for at in range(len(matrix))] if isinstance(matrix, list) else [(key,)]
    )
    return [
        _Grid(path, document, where, {axis: _listed(values) for axis, values in part.items()})
        for where, part in zip(places, _listed(matrix), strict=True)
    ]


def _bundled_grids(kind: str, emulated: bool) -> list[_Grid]:
    found = []
    for path in bundled_suites().values():
        keys = (document := load_yaml(path)).validate(SuiteKeys)
        if keys.kind == kind and keys.matrix is not None:
            found += _grids(path, document, keys, emulated)
    return found


def _expand(grid: _Grid, suite_kind: SuiteKind) -> Iterator[Axes]:
    for axis, values in grid.axes.items():
        if axis not in suite_kind.axes.model_fields:
            problem = unknown(f"{suite_kind.kind} axis", axis, suite_kind.axes.model_fields)
            raise grid.document.error((*grid.where, axis), problem)
        if not values:
            raise grid.document.error((*grid.where, axis), f"the suite selects nothing: {axis} has no values")
    for combination in itertools.product(*grid.axes.values()):
        case = dict(zip(grid.axes, combination, strict=True))
        if isinstance(model := case.get("model"), str):
            if (folder := _beside(grid.path, model)).is_dir():
                case["model"] = str(folder)
            elif model.startswith((".", "~", "/")):
                raise grid.document.error((*grid.where, "model"), f"model: {folder} is not a folder")
        try:
            yield suite_kind.axes(**case)
        except OptionError as error:
            raise grid.document.error((*grid.where, *error.path), error) from None
