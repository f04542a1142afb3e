"""The specs with which a model uses a kind of operation, and cases of those shapes."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import DTypeLike

from cupyengine.config.options import Options
from cupyengine.device import FLOATS, Array, HostArray
from cupyengine.device.base import Shape
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.engine.build import load
from cupyengine.lab.check.models.setup import Substituting, subclass
from cupyengine.ops.cases.base import Case
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import CASES, KINDS

_MOST_WORK = 4 * 10**7  # bytes and FLOPs of a case: a few seconds under the sanitizer


class _Weightless(DryRun):
    """Its memory is never touched, so that a model of any size is built at once."""

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.zeros(shape, dtype)

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        return lambda x, out: None

    def _write(self, array: Array, host: HostArray) -> None:
        pass


def specs_of(options: Options, registry: Registry, variant: type[Any]) -> list[Any]:
    """Builds the model round a stand-in for the variant, which takes any spec and runs none of its code."""
    kind, specs = KINDS[variant.kind], dict[Any, None]()

    @functools.wraps(variant.__init__)  # which names its options
    def note(self: Any, *arguments: Any, **options: Any) -> None:
        kind.contract.__init__(self, *arguments)
        specs[self.spec] = None

    assert kind.reference
    stand_in = subclass(
        variant,
        __init__=note,
        reserve=lambda self, rows: None,
        unsupported=classmethod(lambda cls, device, spec: None),
        dtypes=FLOATS,
        features=kind.reference.features,
        capturable=True,
        needs_compiler=False,
    )
    shapes_only = options.model_copy(update={"load_format": "dummy", "enforce_eager": True})
    load(shapes_only, _Weightless(90), Substituting(registry, stand_in))
    return list(specs)


def cases_for(kind: str, spec: Any) -> list[Case]:
    """
    The cases of the kind's first spec with the same features, in this spec's shape. Those that would be too
    much work for the sanitizer are left out.
    """
    cases = CASES[kind]()
    alike = [case for case in cases if getattr(case.spec, "features", ()) == getattr(spec, "features", ())]
    pattern = (alike or cases)[0].spec
    shaped = [replace(case, spec=spec) for case in cases if case.spec == pattern]
    return [case for case in shaped if case.cost().bytes + case.cost().flops <= _MOST_WORK]
