"""What graphs and speed ask of `skinny`, beyond agreeing with float64."""

import json
import math
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cupyengine.device import bfloat16, float16, float32
from cupyengine.device.cards import CARDS
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.cpu.dry_run import Weightless
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.errors import InputError
from cupyengine.lab.compare import compare
from cupyengine.lab.trial import Trial, check_case
from cupyengine.ops.cases.base import normal
from cupyengine.ops.cases.linear import LinearCase
from cupyengine.ops.linear import LinearSpec, project
from cupyengine.ops.packed import PackedWeight, Packing, dequantise
from cupyengine.ops.planes import Plane
from cupyengine.ops.small.activation import ActivationSpec
from cupyengine.ops.small.norm import NormLayer, NormSpec
from cupyengine.registry.choice import Choice, choose
from cupyengine.variant import Limits
from tests.commands import ROOT, needs_nvrtc, needs_sanitizer

INT4, INT8 = Packing("int4", 64, True), Packing("int8", 128, True)
USUAL = [None, INT4, Packing("int4", 128, True), Packing("int8"), Packing("fp8", 128)]


def swiglu(size, k, packing=None):
    fused = NormSpec(float16, k, 1e-5), ActivationSpec(float16, size)
    return LinearSpec(float16, 2 * size, k, True, *fused, packing)


@pytest.fixture
def skinny(registry):
    """The plugin's module."""
    return sys.modules[registry.named("linear", "skinny").__module__]


def build(registry, device, spec, constants, rows):
    def part(kind, spec):
        return registry.named(kind, "kernel")(device, spec, Limits())

    on = {name: device.to_device(array) for name, array in constants.items()}
    norm = spec.norm and NormLayer(part("norm", spec.norm), on["norm_weight"], on.get("norm_bias"))
    activation = spec.activation and part("activation", spec.activation)
    weight = on.get("weight")
    if spec.packing:
        weight = PackedWeight(spec.packing, spec.k, on["codes"], on["scales"], on.get("zeros"))
    linear = registry.named("linear", "skinny")(device, weight, on.get("bias"), norm, activation)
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
    for count in (1, 8, 9, 16, 17, 33, 65):
        rows = rng.permutation(130)[:count]
        assert run(rows).tobytes() == everything[rows].tobytes(), count
        assert run(rows, poisoned=[count - 1]).tobytes() == everything[rows[:-1]].tobytes(), count


def outputs(linear, x):
    out = linear.device.empty((len(x), linear.spec.out_size), x.dtype)
    linear.run(linear.device.to_device(x), out)
    return linear.device.to_host(out)


@pytest.mark.parametrize(
    "packing",
    [None, *(pytest.param(each, marks=pytest.mark.slow) for each in (INT4, INT8))],
    ids=["dense", "int4", "int8"],
)
def test_every_tile_and_every_split_of_k_gives_the_bits_of_the_streaming_kernel(
    registry, device, skinny, packing
):
    rng, spec = np.random.default_rng(0), swiglu(67, 1096, packing)  # its last two slices are empty
    case = LinearCase(spec, 70)
    linear, x = build(registry, device, spec, case.constants(rng), 70), case.arrays(rng)["x"]
    streamed = np.concatenate([outputs(linear, x[first : first + 16]) for first in range(0, 70, 16)])
    planner = skinny.Planner(device, spec)
    plans = [plan for tile in skinny.TILES for _, plan in planner.tiled(70, *tile)]
    shared = device.capabilities.shared_per_block // 1024  # the largest tile needs more than some cards have
    assert len(plans) == (12 if shared > (99 if packing == INT4 else 64) else 8)
    for plan in plans:  # each also finds the counters as the one before left them
        linear.plans[skinny.rounded(70)] = plan, linear.compile(plan)
        assert outputs(linear, x).tobytes() == streamed.tobytes(), plan


@pytest.mark.parametrize(
    "spec", [swiglu(293, 2048, INT4), LinearSpec(float16, 37, 1096, packing=INT8)], ids=["int4", "int8"]
)
def test_a_packed_weight_gives_the_bits_of_its_dequantised_copy(registry, device, spec):
    rng, case = np.random.default_rng(0), LinearCase(spec, 20)
    constants, x = case.constants(rng), case.arrays(rng)["x"]
    weight = dequantise(spec.packing, spec.k, constants["codes"], constants["scales"], constants["zeros"])
    dense = build(
        registry, device, replace(spec, packing=None), constants | {"weight": weight.astype(float16)}, 20
    )
    packed, expected = build(registry, device, spec, constants, 20), outputs(dense, x)
    assert np.isfinite(expected).all()
    for rows in (1, 16, 20):
        assert outputs(packed, x[:rows]).tobytes() == expected[:rows].tobytes(), rows


def products_of(shape):
    """(N, K) of each weight in a layer of this shape, and of the head."""
    config = json.loads((shape / "config.json").read_text())
    hidden, inner, heads = (
        config[key] for key in ("hidden_size", "intermediate_size", "num_attention_heads")
    )
    head_dim = config.get("head_dim", hidden // heads)
    qkv = (heads + 2 * config["num_key_value_heads"]) * head_dim
    conv = [(3 * hidden, hidden)] if "conv_L_cache" in config else []
    layer = [(qkv, hidden), (hidden, heads * head_dim), (2 * inner, hidden), (hidden, inner), *conv]
    return [*layer, (config["vocab_size"], hidden)]


@pytest.mark.parametrize("packing", USUAL, ids=str)
@pytest.mark.parametrize("shape", sorted((ROOT / "configs/shapes").iterdir()), ids=lambda path: path.name)
def test_every_product_of_a_real_model_fills_an_h100(skinny, shape, packing):
    for n, k in products_of(shape):
        planner = skinny.Planner(
            SimpleNamespace(capabilities=CARDS[90]), LinearSpec(bfloat16, n, k, packing=packing)
        )
        plans = {most: planner.plan(most) for most in set(map(skinny.rounded, range(1, 257)))}
        for rows in range(1, 257):
            assert math.prod(plans[skinny.rounded(rows)].grid(rows)) >= 120, (n, k, rows)


@needs_nvrtc
@pytest.mark.slow
@pytest.mark.parametrize("packing", USUAL, ids=str)
@pytest.mark.parametrize(("arch", "dtype"), [(75, float16), (90, bfloat16)], ids=["t4", "h100"])
def test_no_kernel_of_a_real_model_spills(registry, arch, dtype, packing):
    """The cases are too small for the planner to give a packed weight the large tiles."""
    card = Weightless(arch)
    card.capabilities = CARDS[arch]
    for n, k in products_of(ROOT / "configs/shapes/llama-3.1-8b"):
        planes = packing.planes(k, dtype) if packing else {"weight": Plane(dtype, (k,))}
        constants = {name: np.zeros((n, *plane.shape), plane.dtype) for name, plane in planes.items()}
        norm = NormSpec(dtype, k, 1e-5) if n > k else None  # QKV, gate and up, and the head
        spec = LinearSpec(dtype, n, k, norm=norm, packing=packing)
        build(registry, card, spec, constants | {"norm_weight": np.ones(k, dtype)}, 1024)
    kernels = [kernel for kernel in card.kernels if kernel.signature.name.startswith("skinny")]
    assert any(f"-DHEIGHT={128 if arch == 90 else 64}" in kernel.source.options for kernel in kernels)
    for kernel in kernels:
        cubin = compile_cubin(kernel.source, kernel.signature.name, arch)
        assert (cubin.spill_bytes, cubin.stack_bytes) == (0, 0), kernel.source.defines


@pytest.mark.parametrize("packing", [None, INT4], ids=["dense", "int4"])
def test_a_t4_has_room_for_two_thread_blocks_on_a_multiprocessor(skinny, packing):
    t4 = CARDS[75]
    planner = skinny.Planner(
        SimpleNamespace(capabilities=t4), LinearSpec(float16, 4096, 4096, packing=packing)
    )
    for rows in (32, 64, 256):
        assert 2 * (planner.plan(rows).shared + t4.shared_reserved) <= t4.shared_per_multiprocessor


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
@pytest.mark.parametrize("spec", [LinearSpec(float16, 96, 2048), swiglu(48, 2048)], ids=["plain", "swiglu"])
def test_each_weight_is_read_once(registry, spec, rows):
    """Beside its 16 weight rows, a thread block asks for the inputs, the norm's weights and a few sectors."""
    counts, row_bytes, thread_blocks = count(registry, spec, rows), 2 * spec.k, spec.n // 16
    inputs = thread_blocks * (rows + bool(spec.norm)) * row_bytes
    for asked in (counts.requested, counts.moved):
        assert 1 <= (asked - inputs) / (spec.n * row_bytes) < 1.02
    assert counts.unused_at.total() < 0.01 * counts.requested
    assert counts.conflicts == 0


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "rows", "width"),
    [
        (swiglu(288, 8192, INT4), 1, 32),
        (LinearSpec(float16, 96, 8192, packing=INT8), 1, 16),
        (LinearSpec(float16, 96, 8192, packing=Packing("fp8", 128)), 16, 16),
        (LinearSpec(float16, 128, 896, packing=INT4), 32, 64),
    ],
    ids=["int4", "int8", "fp8", "tiled"],
)
def test_packed_weights_are_read_once(registry, spec, rows, width):
    counts = count(registry, spec, rows)
    inputs, out = spec.n // width * (rows + bool(spec.norm)) * 2 * spec.k, 2 * rows * spec.out_size
    assert 1 <= (counts.moved - inputs - out) / spec.weight_bytes < 1.01


@needs_sanitizer
@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "rows", "height"),
    [
        (LinearSpec(float16, 384, 256), 32, 32),
        (swiglu(192, 256), 64, 64),
        (swiglu(384, 256), 128, 128),
        (swiglu(288, 1024, INT4), 32, 32),
    ],
)
def test_tiles_have_no_bank_conflicts(registry, spec, rows, height):
    counts = count(registry, spec, rows)
    assert f"-DHEIGHT={height}" in counts.source.options
    assert counts.conflicts == 0


def test_refusals(registry, cpu):
    spec = LinearSpec(bfloat16, 16, 64)
    for device, refused, message in [
        (cpu, replace(spec, k=60), "multiple of 8, not 60"),
        (cpu, replace(spec, dtype=float32), "not float32"),
        (CpuDevice(arch=75), spec, "sm_75 has no bfloat16"),
    ]:
        with pytest.raises(InputError, match=message):
            choose(registry, "linear", "skinny", device, refused)
