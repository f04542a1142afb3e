"""The cases that one variant is checked on: its kind's, and more for each cache format that it declares."""

from dataclasses import replace
from typing import Any

from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.ops.cases import attention, attention_features, kv_format
from cupyengine.ops.cases.base import Case
from cupyengine.ops.kv_format import KvFormat
from cupyengine.ops.small.rope import RopeSpec
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import CASES


def variant_cases(registry: Registry, variant: type[Any]) -> list[Case]:
    cases = CASES[variant.kind]()
    if variant.kind not in ("attention", "rope"):
        return cases
    for entry in registry.entries("kv_format"):
        if not {"kv_format", f"kv_format:{entry.variant.name}"} & set(variant.features):
            continue
        form = Choice(entry.variant)()
        if variant.kind == "rope":
            more = kv_format.rope_cases(form)
        else:
            more = attention_features.format_cases(form)
            if registry.is_foreign(variant):  # it may read nothing else, and so have met none of these
                more += [with_format(case, form) for case in attention.cases()]
        cases += [case for case in more if not format_refusal(case)]
    return cases


def with_format(case: Case, form: KvFormat | None) -> Case:
    return replace(case, spec=replace(case.spec, kv_format=form))


def format_refusal(case: Case) -> str | None:
    """Why the format of a case's spec, if it has one, cannot store that spec's heads."""
    spec = case.spec
    if not (form := getattr(spec, "kv_format", None)):
        return None
    rope = RopeSpec(spec.dtype, spec.num_heads, spec.num_kv_heads, spec.head_dim, spec.block_size)
    reason: str | None = form.unsupported(DryRun(90), rope)
    return reason
