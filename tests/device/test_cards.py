"""NVRTC compiles every kernel for each card, and each shape of the cases wherever the card can matter."""

import dataclasses
import functools
import json
import re
from collections import defaultdict

import pytest

from cupyengine.config.options import Options
from cupyengine.device.cards import CARDS, STATIC_SHARED_LIMIT
from cupyengine.device.cpu.dry_run import DryRun, Weightless
from cupyengine.device.cuda.nvrtc import compile_cubins
from cupyengine.engine.build import load
from cupyengine.lab.trial import Trial, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.paths import CUDA_DIR
from cupyengine.registry.choice import Choice
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import CASES
from tests.commands import ROOT, needs_nvrtc
from tests.device.machine_code import parameter_sizes, sass
from tests.tiny import greedy

pytestmark = [pytest.mark.slow, needs_nvrtc]

VARIANTS = [e.variant for e in Registry().entries() if e.variant.kind in CASES and e.variant.needs_compiler]
VARIANTS.remove(Registry().named("linear", "native"))  # host code
REGISTERS = 65536  # of a multiprocessor
NO_SPILLS = ("flash", "skinny")
SHAPES = ROOT / "configs/shapes"


def size_of(parameter):
    return 8 if parameter.pointer else parameter.dtype.itemsize


@functools.cache
def kernels_of(variant, arch):
    card, registry = DryRun(arch), Registry()
    for case in variant_cases(registry, variant):
        if not skip_reason(Choice(variant), card, case):
            Trial(registry, Choice(variant), card, case).call.run()
    # Another kind's kernels, such as the norm inside a linear layer, have their own turn.
    return [kernel for kernel in card.kernels if kernel.source.path.parent.name == variant.kind]


def code_path(kernel, arch):
    """Equal on two cards if they have the same options, and take the same branches on `__CUDA_ARCH__`."""
    conditions = " ".join(re.findall(r".*__CUDA_ARCH.*", kernel.source.text))
    bounds = map(int, re.findall(r"\d+", conditions))
    branches = tuple((10 * arch >= bound, 10 * arch > bound) for bound in bounds)
    return kernel.source.path, kernel.signature.name, kernel.source.options, kernel.dynamic_shared, branches


def may_lack_registers(kernel):
    """A thread has at most 255, and the compiler keeps within `__launch_bounds__`."""
    bounded = re.search(rf"__launch_bounds__\([^;{{]*\b{kernel.signature.name}\(", kernel.source.text)
    return 255 * kernel.threads > REGISTERS and not bounded


def to_compile(variant, arch):
    """One shape of each kernel, and each other one whose code no older and smaller card compiles."""
    kernels = kernels_of(variant, arch)
    if variant.name in NO_SPILLS or arch == max(CARDS):
        return kernels
    room = CARDS[arch].shared_per_block
    lesser = [card for card in CARDS if card < arch and CARDS[card].shared_per_block <= room]
    covered = {code_path(kernel, card) for card in lesser for kernel in kernels_of(variant, card)}
    one_shape = {kernel.signature.name: kernel for kernel in kernels}.values()
    return [
        kernel
        for kernel in kernels
        if kernel in one_shape or may_lack_registers(kernel) or code_path(kernel, arch) not in covered
    ]


def with_cubins(kernels, arch):
    by_module = defaultdict(list)
    for kernel in kernels:
        by_module[kernel.source.path, kernel.source.options].append(kernel)
    for siblings in by_module.values():
        names = [kernel.signature.name for kernel in siblings]
        yield from zip(siblings, compile_cubins(siblings[0].source, names, arch), strict=True)


@pytest.mark.parametrize("arch", CARDS, ids="sm_{}".format)
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: f"{variant.kind}-{variant.name}")
def test_compiles_and_fits(variant, arch):
    assert kernels_of(variant, arch)
    for kernel, cubin in with_cubins(to_compile(variant, arch), arch):
        where = f"{kernel.signature.name} {kernel.source.defines}"
        assert cubin.static_shared <= STATIC_SHARED_LIMIT, where
        assert cubin.static_shared + kernel.dynamic_shared <= CARDS[arch].shared_per_block, where
        assert 0 < cubin.registers * max(kernel.threads, 32) <= REGISTERS, where
        if variant.name in NO_SPILLS or variant.kind == "sampler":
            assert (cubin.spill_bytes, cubin.stack_bytes) == (0, 0), where
        if arch == max(CARDS):
            assert parameter_sizes(cubin) == list(map(size_of, kernel.signature.parameters)), where
        if arch == 90 and kernel.signature.name.startswith("flash"):
            code = sass(cubin)
            for instruction in (r"HMMA\.16816\.F32", r"LDSM\.16\.MT88\.4", r"LDGSTS\.E\S*\.128"):
                assert re.search(instruction, code), f"{where} has no {instruction}"


@functools.cache
def decoded(shape, arch):
    """A real model's kernels, and the launches of each of its decode graphs up to 256 sequences."""
    card = Weightless(arch)
    card.capabilities = dataclasses.replace(CARDS[arch], cupy=True)  # without which `auto` takes no graphs
    options = Options(model=str(SHAPES / shape), load_format="dummy", num_blocks=512, max_model_len=64)
    loaded = load(options, card)
    engine, graphs = loaded.engine, loaded.runner.graphs
    for seqs in sorted({each.seqs for each in graphs._decode}):
        for _ in range(seqs):
            engine.submit(engine.prepare([1], greedy(1)))
        while engine.busy:
            engine.step()
    return card.kernels, {each.seqs: graph.launches for each, graph in graphs.captured.items()}


@pytest.mark.parametrize("shape", ["llama-3.2-1b", "llama-3.1-8b", "qwen3-0.6b"])
def test_a_real_layer_is_5_launches_in_every_decode_graph_of_an_h100(shape):
    """The other six are `unpack`, the embedding, the head and the sampler's three."""
    layers = json.loads((SHAPES / shape / "config.json").read_text())["num_hidden_layers"]
    _, launches = decoded(shape, 90)
    assert (min(launches), max(launches)) == (1, 256)
    assert set(launches.values()) == {5 * layers + 6}


def test_no_kernel_file_is_left_out():
    built = {kernel.source.path for variant in VARIANTS for kernel in kernels_of(variant, 90)}
    of_the_lab = {CUDA_DIR / "bench/evict.cu", CUDA_DIR / "profile/timestamp.cu"}  # tested with their users
    assert built == set(CUDA_DIR.glob("*/*.cu")) - of_the_lab
