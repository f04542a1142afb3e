"""Programmatic dependent launch: the sanitizer's rule, and the launch itself."""

import threading
from pathlib import Path

import numpy as np
import pytest

from cupyengine.device import float32, open_device
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.device.cuda.nvrtc import compile_cubin
from cupyengine.device.detect import no_dependent_launch
from cupyengine.device.kernel import DEPENDENT_LAUNCH
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.device.sanitizer.watch import Finding
from cupyengine.lab.trial import Trial, skip_reason
from cupyengine.lab.variant_cases import variant_cases
from cupyengine.registry.choice import Choice
from tests.commands import edit, needs_nvrtc, needs_sanitizer, place
from tests.device.machine_code import sass

PROBES = Path(__file__).with_name("dependent_probes.cu")
VALUES = np.arange(128, dtype=float32)
AHEAD = "ahead of the wait for earlier kernels"
FAULTS = {
    "early load": (1, f"read {AHEAD}: thread 0 of block 0 reads element 0 of `x`"),
    "early store": (2, f"write {AHEAD}: thread 0 of block 0 writes element 0 of `out`"),
    "early atomic": (3, f"write {AHEAD}"),
    "other warp": (5, f"read {AHEAD}: thread 32 of block 0"),
    "as a constant": (6, f"read that may move {AHEAD}: thread 0 of block 0 reads element 127 of `x`"),
}


@pytest.fixture(scope="module", params=["host", pytest.param("nvidia", marks=needs_nvrtc)])
def sanitized(request):
    return SanitizedDevice(compiler=request.param)


def chain(device, fault=0, dependent=True):
    """A kernel that has not opted in doubles `x`, and one that has scales it. Returns that, and arrays."""
    first, second = device.kernel(PROBES, "double_all"), device.kernel(PROBES, "scale", dependent=dependent)
    weight, x, out = (device.to_device(VALUES) for _ in range(3))

    def run():
        first(2, 64, x)
        second(2, 64, weight, x, out, fault)

    return run, weight, out


@needs_sanitizer
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_ahead_of_the_wait_is_a_finding_with_its_line(sanitized, name):
    fault, finding = FAULTS[name]
    with pytest.raises(Finding) as found:
        chain(sanitized, fault)[0]()
    assert str(found.value).startswith(f"{place(PROBES, f'// {name}')}: {finding}")


@needs_sanitizer
def test_a_thread_block_that_never_waits_is_a_finding(sanitized):
    with pytest.raises(Finding, match="missing wait for earlier kernels: block 1 ends"):
        chain(sanitized, 4)[0]()


@needs_sanitizer
def test_weights_may_be_read_early_until_they_prove_to_change(sanitized):
    run, weight, out = chain(sanitized)
    run()
    np.testing.assert_array_equal(sanitized.to_host(out), 2 * VALUES**2)
    sanitized.write(weight[:1], VALUES[:1])
    with pytest.raises(Finding, match=f"read {AHEAD}.* of `weight`"):
        run()


@needs_sanitizer
def test_a_kernel_that_has_not_opted_in_is_not_held_to_the_rule(sanitized):
    run, _, out = chain(sanitized, 1, dependent=False)
    run()
    np.testing.assert_array_equal(sanitized.to_host(out), 2 * VALUES + 2 * VALUES**2)


@pytest.mark.slow
@needs_sanitizer
def test_check_finds_a_load_that_is_planted_ahead_of_a_plugins_wait(cli):
    cli("new", "embedding", "mine")
    edit(
        "mine.cu",
        "  wait_for_earlier_kernels();",
        "  const int id = ids[blockIdx.x];\n  wait_for_earlier_kernels();",
    )
    edit("mine.cu", "int64_t(ids[blockIdx.x])", "int64_t(id)")
    cli("check", "mine.py", "--device=cpu").expect(
        1, f"{place('mine.cu', 'const int id')}: read {AHEAD}", "of `ids`"
    )


def test_a_chain_gives_the_same_eagerly_from_another_thread_and_in_a_graph(device, monkeypatch):
    if why := no_dependent_launch(device):
        pytest.skip(why)
    monkeypatch.setattr(device, "dependent_launch", True)
    run, _, out = chain(device)
    (thread := threading.Thread(target=run)).start()
    thread.join()
    np.testing.assert_array_equal(device.to_host(out), 2 * VALUES**2)
    device.capture(run).replay()
    np.testing.assert_array_equal(device.to_host(out), 4 * VALUES**2)


@pytest.mark.parametrize("on", [False, True])
def test_only_a_kernel_that_opts_in_gets_the_attribute_and_only_when_it_is_on(gpu, on):
    device = open_device("cuda")
    device.dependent_launch = on
    run, _, out = chain(device)
    before = gpu.calls.copy()
    run()
    calls = gpu.calls - before
    assert (calls["cuLaunchKernel"], calls["cuLaunchKernelEx"]) == (2 - on, on)
    np.testing.assert_array_equal(device.to_host(out), 2 * VALUES**2)


def test_the_drivers_refusal_is_raised(gpu, tmp_path):
    device = open_device("cuda")
    device.dependent_launch = True
    (path := tmp_path / "hasty.cu").write_text("__global__ void hasty() {}")
    with pytest.raises(RuntimeError, match=r"refuses cuLaunchKernelEx.*a wait"):
        device.kernel(path, "hasty", dependent=True)(1, 1)


@pytest.mark.slow
@needs_nvrtc
@pytest.mark.parametrize("variant", ["attention/flash", "linear/skinny", "sampler/kernel"])
def test_the_machine_code_waits_and_does_not_spill(registry, variant):
    """One shape of each kernel that opts in, on an H100."""
    card, choice = DryRun(90), Choice(registry.named(*variant.split("/")))
    card.dependent_launch = True
    for case in variant_cases(registry, choice.variant):
        if not skip_reason(choice, card, case):
            Trial(registry, choice, card, case).call.run()
    own = [each for each in card.kernels if each.source.path.parent.name == choice.variant.kind]
    sources = {each.signature.name: each.source for each in own if DEPENDENT_LAUNCH in each.source.defines}
    assert sources
    for name, source in sources.items():
        cubin = compile_cubin(source, name, 90)
        assert cubin.spill_bytes == 0 and "ACQBULK" in sass(cubin), name  # which is griddepcontrol.wait


def test_an_old_card_or_driver_is_named(gpu, monkeypatch):
    assert "T4, not a GPU is sm_75" in no_dependent_launch(open_device("cuda:1"))
    monkeypatch.setattr("tests.stand_in.driver._CUDA_VERSION", 12020)
    assert "CUDA 12.3" in no_dependent_launch(open_device("cuda:0"))
