"""A device clock that counts launches, and variants that are wrong on purpose."""

import dataclasses

from cupyengine.device.cpu.device import CpuDevice
from cupyengine.lab.bench.suites.run import Run
from cupyengine.lab.bench.timing import roofline
from cupyengine.lab.bench.timing.rounds import TimeBudget

LAUNCH_S = 1e-4

PLUGIN = """
from cupyengine.plugin import Conv1d, ceil_div, hookimpl

class Mine(Conv1d):
    name = {name!r}
    capturable = {capturable}
    runs = 0

    def __init__(self, device, spec, limits, *, passes=1):
        super().__init__(device, spec, limits)
        self.passes = passes
        self.kernel = device.kernel("conv1d/naive.cu", "conv1d_naive", dict(DTYPE=spec.dtype, THREADS=256))

    def convolve(self, x, taps, out, skip=0):
        signals, length, outputs = self.sizes(x, taps, out)
        tiles = ceil_div(outputs, 256)
        sizes = (length, outputs, len(taps) - skip, self.spec.left, tiles)
        self.kernel(signals * tiles, 256, x, taps, out, *sizes)

    def run(self, x, taps, out):
        self.runs += 1
        {body}

@hookimpl
def cupyengine_variants():
    return [Mine]
"""
RIGHT = "self.convolve(x, taps, out)"
SUITE = "kind: conv1d\nplugins: [mine.py]\nvariants: [naive, mine]\nmatrix: {dtype: float32, length: 300}\n"


def write_suite(folder, body=RIGHT, *, capturable=True, name="mine", suite=SUITE):
    (folder / "mine.py").write_text(PLUGIN.format(name=name, body=body, capturable=capturable))
    (folder / "suite.yaml").write_text(suite)
    return folder / "suite.yaml"


def count_launches(device, work):
    """Stands in for `Device.elapsed`."""
    before = device.launches
    work()
    return max(device.launches - before, 1) * LAUNCH_S


def shrink_ceilings(monkeypatch):
    """By the stand-in clock a large copy is quick, and would be repeated hundreds of times."""
    monkeypatch.setattr(roofline, "_EMULATED_SIZES", (2, 64))
    monkeypatch.setattr(roofline, "_GPU_SIZES", (2, 64))


class CountingDevice(CpuDevice):
    elapsed = count_launches

    def __init__(self, **capabilities):
        super().__init__()
        self.capabilities = dataclasses.replace(self.capabilities, **capabilities)


def outcomes(suite, device):
    """By variant, for a suite of one case."""
    run = Run([str(suite)], device, TimeBudget(2, 0))
    run.select(run.benchmarks)
    return {benchmark.tested.label: run.outcome(benchmark) for benchmark in run.benchmarks}
