"""The CPU device's own product, beyond the cases that every `linear` variant is checked on."""

import platform
import tracemalloc

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32
from cupyengine.device.cpu import product
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.errors import InputError, KernelError
from cupyengine.lab.trial import Trial, check_case, defaults
from cupyengine.ops.cases.linear import LinearCase
from cupyengine.ops.linear import LinearSpec
from cupyengine.ops.packed import Packing
from cupyengine.ops.small.activation import ActivationSpec, activate
from cupyengine.ops.small.norm import NormSpec
from cupyengine.registry.choice import choose


def swiglu(dtype, size, k, packing=None):
    return LinearSpec(
        dtype, 2 * size, k, True, NormSpec(dtype, k, 1e-5), ActivationSpec(dtype, size), packing
    )


def result(registry, device, case, arrays, name="native"):
    buffers = {key: device.to_device(array) for key, array in arrays.items()}
    case.bind(choose(registry, "linear", name), defaults(registry, device), device, buffers).run()
    return device.to_host(buffers["out"])


def drawn(case):
    rng = np.random.default_rng(0)
    return case.constants(rng) | case.arrays(rng)


@pytest.mark.parametrize(
    "spec",
    [
        swiglu(float32, 333, 2104),
        swiglu(float32, 70, 45),
        swiglu(float32, 333, 2104, Packing("int4", 64, True)),
    ],
    ids=["dense", "odd", "packed"],
)
def test_a_row_depends_neither_on_the_others_nor_on_the_threads(registry, cpu, spec):
    """In float32, where no rounding to 16 bits hides another order of the sum."""
    case, threaded = LinearCase(spec, 160, True), CpuDevice(threads=3)
    arrays = drawn(case)
    whole = result(registry, cpu, case, arrays)
    np.testing.assert_allclose(whole, case.expected(arrays)["out"], atol=1e-4)
    for rows in (1, 2, 3, 4, 14, 17, 73, 160):
        last = arrays | {"x": arrays["x"][-rows:], "out": arrays["out"][-rows:]}
        assert (
            result(registry, threaded, LinearCase(spec, rows, True), last).tobytes()
            == whole[-rows:].tobytes()
        )


def test_it_rounds_where_library_does(registry, cpu):
    """So that a 16-bit run keeps its tokens when it moves from one to the other."""
    case = LinearCase(swiglu(bfloat16, 72, 576), 17, True)
    ours, theirs = (result(registry, cpu, case, drawn(case), name) for name in ("native", "library"))
    assert np.mean(ours == theirs) > 0.99


@pytest.mark.parametrize("function", ["swiglu", "gelu_tanh", "gelu"])
def test_activations_over_the_whole_range(cpu, function):
    spec = ActivationSpec(float32, 1, function)
    sizes = np.geomspace(1e-6, 1e12, 2000)
    x = np.concatenate([sizes, -sizes, [0, np.nan]]).astype(float32)[:, None]
    out = cpu.empty(x.shape, float32)
    ones = cpu.to_device(np.ones((spec.input_size, 1), float32))
    cpu.native_product(ones, activation=function)(cpu.to_device(x), out, None)
    with np.errstate(invalid="ignore"):
        expected = activate(spec, np.repeat(x, spec.input_size, axis=1))
    np.testing.assert_allclose(cpu.to_host(out), expected, rtol=1e-6, atol=3e-7)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it turns off an x86 extension")
@pytest.mark.parametrize("packing", [None, Packing("int4", 32, True), Packing("fp8")], ids=str)
def test_the_portable_path(registry, monkeypatch, packing):
    """Four lanes, as on Arm, and no intrinsics."""
    monkeypatch.setattr(product, "OPTIONS", (*product.OPTIONS, "-mno-avx"))
    monkeypatch.setattr(product, "_library", product._library.__wrapped__)
    for rows in (2, 17):
        case = LinearCase(swiglu(float16, 37, 1100, packing), rows, True)
        check_case(registry, choose(registry, "linear", "native"), CpuDevice(), case)


def test_auto_takes_it_on_the_cpu_device_alone(registry, cpu):
    spec = LinearSpec(bfloat16, 16, 64)
    for capturable, on_a_card in ((False, "library"), (True, "skinny")):
        for device, name in ((cpu, "native"), (DryRun(90), on_a_card)):
            assert (
                choose(registry, "linear", "auto", device, spec, capturable=capturable).variant.name == name
            )
    with pytest.raises(InputError, match="it is host code, for the CPU device"):
        choose(registry, "linear", "native", DryRun(90), spec)


def test_wrong_arrays_are_refused(registry, cpu):
    trial = Trial(
        registry, choose(registry, "linear", "native"), cpu, LinearCase(LinearSpec(float32, 4, 8), 2)
    )
    x, weight, out = (trial.buffers[name] for name in ("x", "weight", "out"))
    multiply = cpu.native_product(weight)
    for arguments, name in [
        ((x.view(np.int32), out, None), "x"),
        ((cpu.zeros((2, 16), float32)[:, ::2], out, None), "x"),
        ((x, out[:1], None), "out"),
        ((x, out, x), "residual"),
    ]:
        with pytest.raises(KernelError, match=f"needs a contiguous float32.* as `{name}`"):
            multiply(*arguments)


@pytest.mark.parametrize("stride", [1, 2], ids=["native", "numpy"])
def test_the_librarys_gemm_keeps_no_copy(cpu, stride):
    rng = np.random.default_rng(0)
    x, weight = (rng.integers(-2, 3, (rows, 1024 * stride)).astype(bfloat16) for rows in (3, 1100))
    on_device, out = cpu.to_device(weight)[:, ::stride], cpu.empty((3, 1100), bfloat16)
    cpu.gemm(on_device)  # compiles
    tracemalloc.start()
    multiply = cpu.gemm(on_device)
    multiply(cpu.to_device(x)[:, ::stride], out)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < on_device.nbytes / 10
    exact = x[:, ::stride].astype(np.int64) @ weight[:, ::stride].astype(np.int64).T
    assert np.array_equal(cpu.to_host(out), exact.astype(float32).astype(bfloat16))
