"""A case is one call of an operation: its inputs, its right answer, and the least work it takes."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from cupyengine.device import Array, Device, DType, HostArray

Arrays: TypeAlias = dict[str, HostArray]
Buffers: TypeAlias = dict[str, Array]
Build: TypeAlias = Callable[..., Any]
"""Builds the variant under test from its contract's arguments."""
Helper: TypeAlias = Callable[[str, Any], Any]
"""Builds the default variant of another kind, from (kind, spec)."""

LARGE_VOCABULARY = 2**16 + 513
"""Odd, as GPT-2's is, and with ids beyond 16 bits, as Llama 3's and Qwen's have."""


@dataclass(frozen=True)
class Cost:
    bytes: int
    """That must cross the memory bus: each input once and each output once."""
    flops: int


@dataclass(frozen=True)
class Call:
    run: Callable[[], None]
    plan: Callable[[Arrays], None] = lambda arrays: None
    """The host's work before a run, given the arrays that were just filled in."""


@dataclass(frozen=True)
class Case(ABC):
    spec: Any

    @property
    def id(self) -> str:
        """Stable and readable: the fields that are not at their defaults."""
        return describe(self)

    @property
    def same_launches(self) -> bool:
        """Whether a graph captured for one draw of the arrays must serve the next."""
        return True

    def unsupported(self, variant: Any) -> str | None:
        """Why a variant that supports the spec still cannot take this case."""
        if getattr(self, "spare_rows", 0) and "mixed_graphs" not in variant.features:
            return "it does not declare 'mixed_graphs' in its `features`"
        return None

    def for_variant(self, build: Build) -> "Case":
        """Itself, unless its arrays depend on the variant under test, as they do on a cache format."""
        return self

    def redrawn(self) -> "Case":
        """The case of the next draw into the same buffers."""
        return self

    def flaw(self) -> str | None:
        """What is wrong with that variant, if it shows before anything runs."""
        return None

    def constants(self, rng: np.random.Generator) -> Arrays:
        """Weights, which are drawn once: a variant may keep its own copy of them."""
        return {}

    @abstractmethod
    def arrays(self, rng: np.random.Generator) -> Arrays:
        """Inputs and outputs, of the same shapes at each draw. What is still to be written is NaN."""

    @abstractmethod
    def expected(self, arrays: Arrays) -> Arrays:
        """The arrays that the call changes, in float64 or integers. NaN marks what stays unwritten."""

    def accepted(self, arrays: Arrays, got: Arrays) -> Arrays:
        """What `got` is held to. Override it where more than one answer is right."""
        return self.expected(arrays)

    @abstractmethod
    def bind(self, build: Build, helper: Helper, device: Device, buffers: Buffers) -> Call:
        """Builds the variant, and returns its call on `buffers`: the constants and arrays on the device."""

    @abstractmethod
    def cost(self) -> Cost: ...


def normal(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType, scale: float = 1) -> HostArray:
    return (rng.standard_normal(shape, np.float32) * np.float32(scale)).astype(dtype)


def unwritten(shape: tuple[int, ...], dtype: DType) -> HostArray:
    """NaN, or for integers -1."""
    return np.full(shape, -1 if dtype.kind == "i" else np.nan, dtype)


def describe(value: Any) -> str:
    if isinstance(value, tuple):
        same = len(value) > 2 and len(set(value)) == 1
        return f"{value[0]}x{len(value)}" if same else "+".join(map(describe, value))
    if not dataclasses.is_dataclass(value):
        return str(value)
    parts = []
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        if field.name in ("spec", "dtype"):
            parts.append(describe(item))
        elif field.name == "packing":
            parts.append(str(item))
        elif item is True:
            parts.append(field.name)
        elif item != field.default:
            parts.append(field.name if dataclasses.is_dataclass(item) else f"{field.name}={describe(item)}")
    return "-".join(part for part in parts if part != "None")
