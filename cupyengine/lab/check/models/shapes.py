"""The specs with which a model uses a kind of operation, and cases of those shapes."""

import functools
import logging
from dataclasses import replace
from typing import Any

from cupyengine.config.options import Options
from cupyengine.device import FLOATS
from cupyengine.device.cpu.dry_run import Weightless
from cupyengine.engine.build import load
from cupyengine.errors import InputError
from cupyengine.lab.check.models.setup import substituting
from cupyengine.ops.cases.base import Case
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import CASES, KINDS

_MOST_WORK = 4 * 10**7  # bytes and FLOPs of a case: a few seconds under the sanitizer


def specs_of(options: Options, registry: Registry, variant: type[Any]) -> list[Any]:
    """Builds the model round a stand-in for the variant, which takes any spec and runs none of its code."""
    kind, specs = KINDS[variant.kind], dict[Any, None]()

    @functools.wraps(variant.__init__)  # which names its options
    def note(self: Any, *arguments: Any, **options: Any) -> None:
        kind.contract.__init__(self, *arguments)
        specs[self.spec] = None

    def build(features: tuple[str, ...]) -> None:
        stand_in = substituting(
            registry,
            variant,
            __init__=note,
            reserve=lambda self, rows: None,
            unsupported=classmethod(lambda cls, device, spec: None),
            block_planes={},
            dtypes=FLOATS,
            features=features,
        )
        load(options.model_copy(update={"load_format": "dummy"}), Weightless(90), stand_in)

    assert kind.reference
    logging.disable()  # the notices are about a run, and this is none
    try:
        build(variant.features)  # a spec may use a feature only because the variant has it
    except InputError:
        build(kind.reference.features)
    finally:
        logging.disable(logging.NOTSET)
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
