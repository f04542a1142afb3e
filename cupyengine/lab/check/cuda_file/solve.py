"""Drives the `solve()` of a practice site's file over a reference's cases. This runs in the worker."""

import numbers
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cupyengine.device import HostArray
from cupyengine.device.dtypes import is_float
from cupyengine.device.program.run import Program
from cupyengine.device.source.c_types import Parameter
from cupyengine.errors import InputError
from cupyengine.lab.check.cuda_file.references import EntryPoint, Reference, Solve
from cupyengine.lab.check.user_code import explain
from cupyengine.lab.compare import Mismatch, compare, matches, require_unchanged
from cupyengine.ops.base import wide


@dataclass(frozen=True)
class SolveCase:
    """One call of `solve()`. `counted` marks the case whose memory counts are shown."""

    parameters: Sequence[Parameter]
    values: list[Any]
    reference: Reference
    counted: bool = False

    def __str__(self) -> str:
        pairs = list(zip(self.parameters, self.values, strict=True))
        scalars = [f"{parameter.name}={value}" for parameter, value in pairs if not parameter.pointer]
        return ", ".join(scalars or [f"{parameter.name}{list(value.shape)}" for parameter, value in pairs])

    @property
    def nbytes(self) -> int:
        return sum(value.nbytes for value in self.values if isinstance(value, np.ndarray))

    def answer(self, solve: Solve) -> dict[int, HostArray]:
        """The arrays after the call, with floats in float64."""
        values = [
            (wide(value) if is_float(value.dtype) else value.copy()) if parameter.pointer else value.item()
            for parameter, value in zip(self.parameters, self.values, strict=True)
        ]
        try:
            returned = solve(*values)
        except Exception as error:
            raise InputError(f"the reference fails on {self}: {explain(error)}") from None
        if returned is not None:
            raise InputError(
                f"{self.reference.origin}: reference() must write in place, as in `out[:] = ...`"
            )
        return {index: value for index, value in enumerate(values) if self.parameters[index].pointer}

    def check(self, program: Program) -> float:
        """Returns the worst relative error. Raises Mismatch or Finding."""
        expected = self.answer(self.reference.solve)
        changed = {
            index
            for index, after in expected.items()
            if not np.array_equal(after, self.values[index].astype(after.dtype), equal_nan=True)
        }
        blank = {index for index in expected if np.isnan(wide(self.values[index])).all()}
        if forgotten := [index for index in blank - changed if expected[index].size]:
            name = self.parameters[forgotten[0]].name
            raise InputError(f"{self.reference.origin}: reference() does not write `{name}` for {self}")
        if changed and all(self.parameters[index].read_only for index in changed):
            raise InputError(f"{self.reference.origin}: reference() writes only to const arrays")
        fresh = {index for index in blank if not np.isnan(expected[index]).any()}
        results, worst = program.call(self.parameters, self.values, fresh, self.counted), 0.0
        for index, got in results.items():
            parameter = self.parameters[index]
            if parameter.read_only:
                require_unchanged(parameter.name, got, self.values[index])
            elif index in changed or not changed:  # any other may serve as scratch
                worst = max(worst, self._compare(index, got, expected[index]))
        return worst

    def _compare(self, index: int, got: HostArray, expected: HostArray) -> float:
        try:
            return compare(self.parameters[index].name, got, expected)
        except Mismatch as mismatch:
            causes = [
                why
                for why, solve in self.reference.mistakes.items()
                if matches(got, self.answer(solve)[index])
            ]
            raise Mismatch(
                "\n".join([str(mismatch), *(f"The likely cause: {why}." for why in causes)])
            ) from None


def solve_cases(reference: Reference, entry: EntryPoint) -> list[SolveCase]:
    """Smallest first. Raises InputError if they do not fit the parameters."""
    try:
        drawn = [tuple(values) for values in reference.cases()]
    except Exception as error:
        raise InputError(f"{reference.origin}: cases() must yield tuples, but: {explain(error)}") from None
    if not drawn:
        raise InputError(f"{reference.origin}: cases() yields nothing")
    drawn.sort(key=lambda values: sum(getattr(value, "nbytes", 0) for value in values))
    cases, parameters = [], entry.parameters
    for values in drawn:
        if len(values) != len(parameters):
            counts = f"takes {len(parameters)} arguments, but a case has {len(values)}"
            raise InputError(f"{entry.name}() {counts}, in {reference.origin}")
        cast = [_cast(reference, entry, *pair) for pair in zip(parameters, values, strict=True)]
        cases.append(SolveCase(parameters, cast, reference))
    counted = _largest_counted(reference, drawn)
    cases[counted] = replace(cases[counted], counted=True)
    return cases


def _largest_counted(reference: Reference, drawn: list[tuple[Any, ...]]) -> int:
    is_counted = reference.is_counted or (lambda *_: True)
    try:
        chosen = [index for index, values in enumerate(drawn) if is_counted(*values)]
    except Exception as error:
        raise InputError(f"{reference.origin}: is_counted() fails: {explain(error)}") from None
    if not chosen:
        raise InputError(f"{reference.origin}: is_counted() is true of no case; correct or remove it")
    return chosen[-1]


def _cast(reference: Reference, entry: EntryPoint, parameter: Parameter, value: Any) -> Any:
    def refuse(why: str) -> InputError:
        return InputError(f"{entry.name}()'s `{parameter.declaration}` {why}, in {reference.origin}")

    if not parameter.pointer:
        assert parameter.dtype is not None
        if not issubclass(type(value), numbers.Real if is_float(parameter.dtype) else numbers.Integral):
            raise refuse(f"cannot take a {type(value).__name__}")
        try:
            return parameter.dtype.type(value if is_float(parameter.dtype) else operator.index(value))
        except OverflowError:
            raise refuse(f"cannot hold {value}") from None
    if not isinstance(value, np.ndarray):
        raise refuse(f"needs a NumPy array, not a {type(value).__name__}")
    if parameter.dtype is not None and value.dtype != parameter.dtype:
        raise refuse(f"needs {parameter.dtype}, but a case has {value.dtype}")
    return np.ascontiguousarray(value)
