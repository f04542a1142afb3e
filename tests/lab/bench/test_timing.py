"""The timer, against stand-in clocks."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from cupyengine.device import bfloat16, detect
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu import host_clock
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.source.sources import load_source
from cupyengine.lab.bench.kinds.base import Measured, Refused
from cupyengine.lab.bench.kinds.operation_axes import Conv1dAxes
from cupyengine.lab.bench.timing import rounds
from cupyengine.lab.bench.timing.cold_buffers import ColdBuffers
from cupyengine.lab.bench.timing.roofline import Roofline
from cupyengine.lab.bench.timing.rounds import TimeBudget, Timed, interleave, noise, on_device
from cupyengine.lab.compare import Mismatch
from cupyengine.paths import CUDA_DIR
from tests.commands import needs_nvrtc
from tests.device.machine_code import sass
from tests.lab.bench.stand_ins import LAUNCH_S, RIGHT, CountingDevice, outcomes, write_suite

CASE_BYTES = 4 * (600 + 5 + 600)  # of the stand-in suite


class Clocked:
    """A device whose work only queues. Its clock moves by what each piece of work says that it costs."""

    def __init__(self):
        self.now = 0.0

    def spend(self, seconds):
        self.now += seconds

    def elapsed(self, work):
        start = self.now
        work()
        return self.now - start


def test_a_round_is_device_time_per_call_without_what_comes_before_it():
    device = Clocked()
    timed = on_device(device, lambda: device.spend(0.3e-3), 3, before=lambda: device.spend(5))
    assert timed.round() == pytest.approx(0.1e-3)
    assert timed.calls == 21  # 7 times 0.3 ms is the first to pass 2 ms


def test_work_that_would_warm_the_cache_is_not_repeated():
    device = Clocked()
    assert on_device(device, lambda: device.spend(1e-6), 4, before=lambda: None, repeat=False).calls == 4


def test_variants_take_turns_and_a_slow_one_stops_early():
    order = []

    def timed(name, seconds):
        return Timed(lambda: order.append(name) or seconds, calls=2)

    samples = interleave(
        {"a": timed("a", 0.125), "b": timed("b", 9), "c": timed("c", 1e-6)}, TimeBudget(2, 1)
    )
    assert "".join(order) == "abc" + "cba" + "ac" + "ca" + "c" * 21
    assert samples["a"] == [0.125] * 4


def test_noise_is_the_gap_between_medians():
    assert noise([10, 11, 500], [1, 10, 12]) == pytest.approx(0.1)


def test_ceilings():
    device, copied = CountingDevice(), set()

    def copy(target, source):
        device.launches += 1
        copied.add(device.to_host(source).all())

    device.copy, roofline = copy, Roofline(device)
    assert roofline.bandwidth == pytest.approx(2 * 16384 / LAUNCH_S)  # 16 KiB read, and 16 written
    assert roofline.flop_rate(bfloat16) == pytest.approx(2 * 32**3 / LAUNCH_S)
    assert copied == {True}  # never zeros


def test_a_variant_is_timed_by_the_device_clock_in_a_graph(tmp_path):
    found = outcomes(write_suite(tmp_path, f"for _ in range(3): {RIGHT}"), CountingDevice())
    assert found["naive"].samples == pytest.approx([LAUNCH_S] * 2)
    assert found["mine"].samples == pytest.approx([3 * LAUNCH_S] * 2)
    details = found["mine"].details
    assert (details["timing"], details["bytes"], details["flops"], details["noise"]) == (
        "graph",
        CASE_BYTES,
        6000,
        0,
    )


@pytest.mark.parametrize(
    ("l2_bytes", "copies", "stays_cold"), [(4 * CASE_BYTES, 20, True), (16, 2, True), (2**16, 32, False)]
)
def test_copies_add_up_to_five_caches(l2_bytes, copies, stays_cold):
    buffers = ColdBuffers(CountingDevice(l2_bytes=l2_bytes), Conv1dAxes(dtype="float32", length=300).case())
    assert (len(buffers.copies), buffers.stays_cold) == (copies, stays_cold)
    buffers.load(buffers.second)
    last = buffers.device.to_host(buffers.copies[-1]["x"])
    assert (
        last.all()
        and (last == buffers.second.arrays["x"]).all()
        and (last != buffers.first.arrays["x"]).any()
    )


def test_each_round_empties_the_cache_outside_its_time(tmp_path):
    device, gaps = CountingDevice(l2_bytes=2**16), []
    timed_until = 0

    def elapsed(work):
        nonlocal timed_until
        before, seconds = device.launches, CountingDevice.elapsed(device, work)
        gaps.append((before - timed_until, device.launches - before))
        timed_until = device.launches
        return seconds

    device.elapsed = elapsed
    assert outcomes(write_suite(tmp_path), device)["mine"].samples == pytest.approx([LAUNCH_S] * 2)
    assert gaps.count((1, 32)) == 3 * 2  # two variants and the twin: one eviction, then a call on each copy


WRONG = {
    "drops a tap": ("self.convolve(x, taps, out, skip=1)", True, "`out` is wrong in 2 of 2 rows"),
    "does nothing": ("pass", True, "`out` is unwritten"),
    "spoils an input": (f"{RIGHT}; self.convolve(out, taps, x)", True, "`x` is an input, but was changed"),
    "works only once": (f"self.runs > 1 or {RIGHT}", True, "as it was timed, `out` is unwritten"),
    "remembers its answer": (
        f"self.runs > 1 or ({RIGHT}, setattr(self, 'kept', self.device.to_host(out))); "
        "self.device.write(out, self.kept)",
        False,
        "as it was timed, `out` is wrong",
    ),
    "keeps to one warm buffer": (
        "type(self).first = getattr(self, 'first', (x, taps, out)); self.convolve(*self.first)",
        True,
        "as it was timed, `out` is unwritten",
    ),
    "raises as it is timed": (f"1 / (self.runs - 9); {RIGHT}", False, "ZeroDivisionError"),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_wrong_variant_gets_no_time_and_costs_the_others_nothing(tmp_path, fault):
    body, capturable, message = WRONG[fault]
    found = outcomes(write_suite(tmp_path, body, capturable=capturable), CountingDevice(l2_bytes=CASE_BYTES))
    assert isinstance(found["mine"], Refused) and message in found["mine"].reason
    assert found["naive"].samples == pytest.approx([LAUNCH_S] * 2)


@pytest.mark.parametrize(("of_the_need", "outcome"), [(1.0, Measured), (0.9, Refused)])
def test_a_speed_above_the_cards_peak_is_refused(tmp_path, of_the_need, outcome):
    device = CountingDevice(l2_bytes=CASE_BYTES, peak_bandwidth=of_the_need * CASE_BYTES / LAUNCH_S)
    assert isinstance(outcomes(write_suite(tmp_path), device)["mine"], outcome)


@pytest.mark.slow
def test_attention_that_may_skip_keys_is_not_held_to_the_peak(tmp_path):
    text = "kind: attention\nvariants: [naive, quest]\nmatrix: {heads: 6, kv_heads: 2, dtype: float32}"
    (suite := tmp_path / "suite.yaml").write_text(text)
    found = outcomes(suite, CountingDevice(peak_bandwidth=1))
    assert isinstance(found["naive"], Refused) and found["quest"].details["bandwidth"] is None


def test_a_fault_in_a_large_output_is_found_at_its_place():
    buffers = ColdBuffers(CountingDevice(), Conv1dAxes(dtype="float32", batch=4, length=2**19, taps=1).case())
    out = buffers.first.expected["out"].astype(np.float32)
    buffers.device.write(buffers.copies[0]["out"], out)
    buffers.verify(buffers.first, 0, inputs=False)
    out[3, 7] += 100
    buffers.device.write(buffers.copies[0]["out"], out)
    with pytest.raises(Mismatch, match=r"first at \[3, 7\]"):
        buffers.verify(buffers.first, 0, inputs=False)


def test_the_gpu_path_through_cupy(gpu, monkeypatch, tmp_path):
    """Here events are always 2.5 ms apart, and the L2 is 64 KiB, so a round is 32 calls."""
    monkeypatch.setattr("tests.stand_in.streams.clock", itertools.count(0, 2.5e-3).__next__)
    monkeypatch.setattr(gpu.cards[0], "model", dataclasses.replace(gpu.cards[0].model, l2_bytes=2**16))
    found = outcomes(write_suite(tmp_path), detect.open_device("cuda"))
    assert found["mine"].samples == pytest.approx([2.5e-3 / 32] * 2)
    assert found["mine"].details["bandwidth"] == pytest.approx(2 * 16384 / 2.5e-3)


@needs_nvrtc
@pytest.mark.parametrize("arch", CARDS)
def test_the_evicting_kernel_compiles_and_keeps_its_load(arch):
    cubin = compile_cubin(load_source(CUDA_DIR / "bench/evict.cu", {}), "evict", arch)
    assert cubin.spill_bytes == 0
    assert arch != 90 or "LDG.E.128" in sass(cubin)


def test_host_time_is_per_call(monkeypatch):
    device = Clocked()
    monkeypatch.setattr(rounds, "clock", lambda: device.now)
    assert rounds.on_host(lambda: device.spend(0.25), 4).round() == 0.25


@pytest.mark.parametrize(("queued_ns", "expected"), [(0, 10), (6 * 10**9, 4), (20 * 10**9, 3), (None, 10)])
def test_the_cpu_devices_clock_leaves_out_the_wait_for_a_core(
    monkeypatch, tmp_path, cpu, queued_ns, expected
):
    """Work of 10 s by the wall clock, and 3 s of CPU time, on a system that may not report waits."""
    clocks = SimpleNamespace(perf_counter=iter((100, 110)).__next__, thread_time=iter((5, 8)).__next__)
    monkeypatch.setattr(host_clock, "time", clocks)
    monkeypatch.setattr(host_clock, "_SCHEDULER_STATS", stats := tmp_path / "schedstat")
    if queued_ns is None:
        assert cpu.elapsed(lambda: None) == expected
    else:
        stats.write_text("1 500 2\n")
        assert cpu.elapsed(lambda: stats.write_text(f"1 {500 + queued_ns} 2\n")) == pytest.approx(expected)
