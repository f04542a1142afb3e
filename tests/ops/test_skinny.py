"""What graphs and speed ask of `skinny`, beyond agreeing with float64."""

from dataclasses import replace

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.errors import InputError
from cupyengine.lab.compare import compare
from cupyengine.lab.trial import Trial, check_case
from cupyengine.ops.cases.base import normal
from cupyengine.ops.cases.linear import LinearCase
from cupyengine.ops.linear import LinearSpec, project
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.registry.choice import Choice, choose
from cupyengine.variant import Limits
from tests.commands import needs_sanitizer


def swiglu(size, k):
    return LinearSpec(float16, 2 * size, k, True, NormSpec(float16, k, 1e-5), ActivationSpec(float16, size))


def build(registry, device, spec, constants, rows):
    def part(kind, spec):
        return registry.named(kind, "kernel")(device, spec, Limits())

    on = {name: device.to_device(array) for name, array in constants.items()}
    norm = spec.norm and NormLayer(part("norm", spec.norm), on["norm_weight"], on.get("norm_bias"))
    activation = spec.activation and part("activation", spec.activation)
    linear = registry.named("linear", "skinny")(device, on["weight"], on.get("bias"), norm, activation)
    linear.reserve(rows)
    return linear


@pytest.mark.parametrize(
    "spec",
    [
        LinearSpec(float16, 131, 1096),
        swiglu(67, 2120),
        LinearSpec(
            float16, 131, 576, True, NormSpec(float16, 576, 1e-5), ActivationSpec(float16, 131, "gelu_tanh")
        ),
    ],
    ids=["plain", "swiglu", "gelu"],
)
def test_a_row_depends_neither_on_the_others_nor_on_their_number(registry, device, spec):
    rng, case = np.random.default_rng(0), LinearCase(spec, 130, residual=True)
    linear, arrays = build(registry, device, spec, case.constants(rng), 130), case.arrays(rng)

    def run(rows, poisoned=()):
        x, out = arrays["x"][rows], device.to_device(arrays["out"][rows])
        x[list(poisoned)] = np.nan
        before = device.launches
        linear.run(device.to_device(x), out, out)
        assert device.launches == before + 1
        return np.delete(device.to_host(out), poisoned, axis=0)

    everything = run(np.arange(130))
    assert np.isfinite(everything).all()
    for count in (1, 8, 9, 16, 17, 33, 65):  # each kernel in turn
        rows = rng.permutation(130)[:count]
        assert run(rows).tobytes() == everything[rows].tobytes(), count
        assert run(rows, poisoned=[count - 1]).tobytes() == everything[rows[:-1]].tobytes(), count


@pytest.mark.parametrize("rows", [3, 20])
def test_huge_activations_times_large_norm_weights_do_not_overflow_float16(registry, device, rows):
    rng, spec = np.random.default_rng(0), LinearSpec(float16, 40, 256, norm=NormSpec(float16, 256, 1e-6))
    constants = {"weight": normal(rng, (40, 256), float16, 0.06), "norm_weight": normal(rng, (256,), float16)}
    x = normal(rng, (rows, 256), float16)
    x[0, 7], constants["norm_weight"][7] = 30000, 50
    x[1] *= 0.01
    out = device.empty((rows, 40), float16)
    build(registry, device, spec, constants, rows).run(device.to_device(x), out)
    compare("out", device.to_host(out), project(spec, x, **constants))


def test_reserve_compiles_all_that_run_needs(registry):
    device, spec = CpuDevice(), swiglu(67, 136)
    linear = build(registry, device, spec, LinearCase(spec, 1).constants(np.random.default_rng(0)), 300)
    x, out = device.zeros((300, 136), float16), device.zeros((300, 67), float16)
    graph = device.capture(lambda: [linear.run(x[:rows], out[:rows]) for rows in range(1, 301)])
    assert graph.launches == 300  # capture refuses to compile or allocate


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "k", "rows"), [(50257, 768, 2), (50257, 64, 70), (48, 14336, 16), (48, 18944, 40)]
)
def test_sizes_of_real_models(registry, device, n, k, rows):
    case = LinearCase(LinearSpec(float16, n, k), rows)
    assert check_case(registry, Choice(registry.named("linear", "skinny")), device, case) < 2**-9


def count(registry, spec, rows):
    device = SanitizedDevice()
    trial = Trial(registry, Choice(registry.named("linear", "skinny")), device, LinearCase(spec, rows))
    with device.counting() as counts:
        trial.call.run()
    trial.verify()
    (only,) = counts
    return only


@needs_sanitizer
@pytest.mark.parametrize("rows", [1, 8, 16])
@pytest.mark.parametrize("spec", [LinearSpec(float16, 64, 2048), swiglu(32, 2048)], ids=["plain", "swiglu"])
def test_each_weight_is_read_once(registry, spec, rows):
    """Beside its 16 weight rows, a thread block asks for the inputs, the norm's weights and a few sectors."""
    counts, row_bytes, thread_blocks = count(registry, spec, rows), 2 * spec.k, spec.n // 16
    inputs = thread_blocks * (rows + bool(spec.norm)) * row_bytes
    for asked in (counts.requested, counts.moved):
        assert 1 <= (asked - inputs) / (spec.n * row_bytes) < 1.02
    assert counts.unused_at.total() < 0.01 * counts.requested


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize("rows", [32, 64, 128])
def test_tiles_have_no_bank_conflicts(registry, rows):
    assert (
        count(registry, LinearSpec(float16, 256, 256, norm=NormSpec(float16, 256, 1e-5)), rows).conflicts == 0
    )


def test_refusals(registry, cpu):
    spec = LinearSpec(bfloat16, 16, 64)
    for device, refused, message in [
        (cpu, replace(spec, k=60), "multiple of 8, not 60"),
        (cpu, replace(spec, dtype=float32), "not float32"),
        (CpuDevice(arch=75), spec, "sm_75 has no bfloat16"),
    ]:
        with pytest.raises(InputError, match=message):
            choose(registry, "linear", "skinny", device, refused)
    assert choose(registry, "linear", "auto", cpu, spec).variant.name == "library"
    assert choose(registry, "linear", "auto", cpu, spec, capturable=True).variant.name == "skinny"
