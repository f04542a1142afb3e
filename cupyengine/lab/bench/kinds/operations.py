"""Times the variants of an operation against each other, on one case at a time."""

import statistics
from collections.abc import Sequence
from typing import Any

from cupyengine.device import Device, bfloat16
from cupyengine.errors import InputError, unknown
from cupyengine.lab.bench.kinds.base import Bench, BenchOutcome, Skipped, SuiteKind, VariantUnderTest
from cupyengine.lab.bench.kinds.operation_axes import OPERATION_AXES, OperationAxes
from cupyengine.lab.bench.peers import Peer, peers_of
from cupyengine.lab.bench.timing.cold_buffers import ColdBuffers
from cupyengine.lab.bench.timing.interleaved import InterleavedTimer
from cupyengine.lab.bench.timing.timed_variant import TimedVariant
from cupyengine.lab.compare import Mismatch
from cupyengine.lab.trial import skip_reason
from cupyengine.lab.variant_cases import format_refusal, with_format
from cupyengine.ops.base import OnHost
from cupyengine.ops.cases.base import Case
from cupyengine.registry.choice import Choice, choose, choose_kv_format, option_names, require_options

MOST_BYTES = 2**31
"""Of one call. The host keeps two draws of it, and their answers in float64."""
_MOST_EMULATED_BYTES, _MOST_EMULATED_FLOPS = 2**26, 2**33


class Operations(SuiteKind):
    """Suites of one operation's variants and peers. Each is checked before and after it is timed."""

    def __init__(self, kind: str, plugins: Sequence[str]) -> None:
        super().__init__(kind, plugins)
        self.axes = OPERATION_AXES[kind]

    def names(self) -> list[str]:
        variants = [entry.variant for entry in self.registry.entries(self.kind)]
        return [variant.name for variant in variants if not issubclass(variant, OnHost)] + [
            *peers_of(self.kind)
        ]

    def validate(self, tested: VariantUnderTest) -> None:
        self._choice(tested)

    def default(self, device: Device, axes: OperationAxes) -> str:
        return str(choose(self.registry, self.kind, "auto", device, self._case(axes).spec).variant.name)

    def measure(
        self, bench: Bench, axes: OperationAxes, variants: Sequence[VariantUnderTest]
    ) -> dict[str, BenchOutcome]:
        device, case = bench.device, self._case(axes)
        timer = InterleavedTimer()
        outcomes = timer.outcomes
        choices = {tested.label: self._choice(tested) for tested in variants}
        counts: dict[str, dict[str, Any]] = {}
        for label, choice in choices.items():
            if (
                reason := _out_of_reach(device, case)
                or format_refusal(case)
                or skip_reason(choice, device, case)
            ):
                outcomes[label] = Skipped(reason)
            else:
                with timer.judging(label):
                    if bench.counting and not issubclass(choice.variant, OnHost | Peer):
                        counts[label] = self.sanitized.count(choice, device, case)
                    else:
                        self.sanitized.require_sound(choice, device, case)
        if len(outcomes) < len(choices):
            with device.active():
                buffers = ColdBuffers(device, case)
                timed = {
                    label: TimedVariant(self.registry, choice, buffers, case)
                    for label, choice in choices.items()
                    if label not in outcomes
                }
                _time_in_turns(timer, bench, buffers, case, timed)
        for label, measured in timer.measured().items():
            measured.details.update(counts.get(label, {}), approximate=choices[label].variant.approximate)
        return outcomes

    def _case(self, axes: OperationAxes) -> Case:
        form = choose_kv_format(self.registry, getattr(axes, "kv_cache_dtype", "auto"))
        return with_format(axes.case(), form) if form else axes.case()

    def _choice(self, tested: VariantUnderTest) -> Choice:
        peers = peers_of(self.kind)
        if peer := peers.get(tested.name):
            require_options(self.kind, tested.name, tested.options, option_names(peer))
            return Choice(peer, tested.options)
        known = [entry.variant.name for entry in self.registry.entries(self.kind)]
        if peers and tested.name not in known:
            raise InputError(unknown(f"{self.kind} variant", tested.name, [*known, *peers]))
        return choose(self.registry, self.kind, tested.wanted)


def _time_in_turns(
    timer: InterleavedTimer,
    bench: Bench,
    buffers: ColdBuffers,
    case: Case,
    variants: dict[str, TimedVariant],
) -> None:
    for label, variant in variants.items():
        with timer.judging(label):
            variant.check()
            timer.add(label, variant.prepare())
    timer.run(bench.budget)

    cost, dtype = case.cost(), getattr(case.spec, "dtype", None)
    for label, measured in timer.measured().items():
        with timer.judging(label):
            variant = variants[label]
            variant.check_again()
            if not variant.may_skip_keys:
                _require_possible(buffers, statistics.median(measured.samples), timer.timed[label].calls)
            measured.details.update(
                timing="graph" if variant.graphed else "eager",
                bytes=cost.bytes,
                flops=cost.flops,
                bandwidth=None if variant.may_skip_keys else bench.roofline.bandwidth,
                flop_rate=bench.roofline.flop_rate(dtype) if cost.flops and dtype is not None else None,
                plan_s=variant.plan_s() if hasattr(case, "paging") else None,
            )


def _require_possible(buffers: ColdBuffers, seconds: float, calls: int) -> None:
    """All but a cacheful of a round's bytes must have crossed the bus by its end."""
    card = buffers.device.capabilities
    if (
        card.peak_bandwidth
        and buffers.touched * calls - card.l2_bytes > card.peak_bandwidth * seconds * calls
    ):
        raise Mismatch(
            f"it cannot have moved {buffers.touched:,} bytes in {seconds * 1e6:,.2f} us: the card's memory "
            f"peaks at {card.peak_bandwidth / 1e9:,.0f} GB/s, so some of the work was not timed"
        )


def _out_of_reach(device: Device, case: Case) -> str | None:
    card, cost = device.capabilities, case.cost()
    if getattr(case.spec, "dtype", None) == bfloat16 and not card.bfloat16:
        return f"sm_{card.arch} has no bfloat16"
    if card.emulated and (cost.bytes > _MOST_EMULATED_BYTES or cost.flops > _MOST_EMULATED_FLOPS):
        return "the case is too large to emulate; give smaller sizes under `emulated`"
    if cost.bytes > MOST_BYTES:
        return (
            f"the case moves {cost.bytes / 2**30:,.1f} GiB; no more than {MOST_BYTES // 2**30} can be checked"
        )
    return None
