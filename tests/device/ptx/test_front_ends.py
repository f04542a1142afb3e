"""The choice between the two front ends, and what each says of a source that it cannot take."""

import numpy as np
import pytest
import yaml

from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.ptx.module import PtxModule
from cupyengine.device.ptx.syntax import Variable
from cupyengine.errors import CannotRunHere, InputError, KernelError, NeedsGpu
from tests.commands import EXAMPLES, needs_nvrtc
from tests.tiny import FIXTURES, SMALL

ASM = 'asm("brev.b32 %0, %0;" : "+r"(*x));'


@pytest.fixture
def kernel(tmp_path):
    def build(device, body, name="mine.cu"):
        (tmp_path / name).write_text(f"// the first line\n__global__ void k(unsigned* x) {{ {body} }}\n")
        return device.kernel(tmp_path / name, "k")

    return build


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setattr("cupyengine.device.cuda.nvrtc._library_path", lambda: None)


@needs_nvrtc
def test_auto_gives_nvidia_only_what_the_host_cannot_take(kernel):
    device = CpuDevice()
    x = device.to_device(np.uint32([1]))
    kernel(device, "*x += 2;", "plain.cu")(1, 1, x)
    assert str(device.front_ends) == "the host's C++ compiler"
    kernel(device, ASM)(1, 1, x)
    assert device.to_host(x) == 0xC0000000
    assert device.front_ends == {"host": {"plain.cu"}, "nvidia": {"mine.cu"}}


def test_host_never_turns_to_nvidia(kernel):
    with pytest.raises(KernelError, match="`compiler: host` keeps it from NVIDIA's"):
        kernel(CpuDevice(compiler="host"), ASM)


def test_without_the_extra_one_line_says_what_to_install(kernel, no_extra):
    with pytest.raises(
        CannotRunHere, match=r'^the host.*part of CUDA .mine.cu:.*pip install "\.\[nvidia\]"`$'
    ):
        kernel(CpuDevice(), ASM)
    with pytest.raises(KernelError, match="does not compile"):
        kernel(CpuDevice(), "*x = ;", "wrong.cu")
    with pytest.raises(InputError, match=r'^compiler nvidia: .*pip install "\.\[nvidia\]"`$'):
        CpuDevice(compiler="nvidia")


@needs_nvrtc
def test_nvrtc_without_its_headers_says_what_to_install(kernel, monkeypatch):
    monkeypatch.setattr("cupyengine.device.cuda.nvrtc.include_options", tuple)
    with pytest.raises(KernelError, match=r'headers are not installed; .*pip install "\.\[nvidia\]"`$'):
        kernel(CpuDevice(compiler="nvidia"), "\n#include <mma.h>\n")


@needs_nvrtc
@pytest.mark.parametrize(
    ("body", "what"),
    [
        ('asm volatile("barrier.cluster.arrive;");', "the instruction barrier.cluster.arrive"),
        ('asm volatile("cp.async.bulk.commit_group;");', "the instruction cp.async.bulk.commit_group"),
        (
            'asm volatile("wgmma.commit_group.sync.aligned;");',
            "the instruction wgmma.commit_group.sync.aligned",
        ),
        (
            'asm("mov.u32 %0, %cluster_ctarank;" : "=r"(*x));',
            "the operand %cluster_ctarank in the instruction",
        ),
        ("*(void**)x = malloc(*x);", "the function malloc in the instruction call"),
    ],
)
def test_what_has_no_translation_is_refused_by_name_and_line(kernel, body, what):
    with pytest.raises(NeedsGpu, match=rf"^mine.cu needs a GPU, .* cannot run {what}.*\(mine.cu:2\)$"):
        kernel(CpuDevice(compiler="nvidia"), body)


@needs_nvrtc
@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("*x = y;", 'identifier "y" is undefined'),
        (ASM.replace("brev.b32", "brev.f32"), "brev"),
        ('asm volatile("cp.async.commit_group;");', "sm_80"),
    ],
)
def test_what_a_card_would_refuse_is_wrong(kernel, body, says):
    with pytest.raises(KernelError, match=rf"does not compile:\n.*mine.cu:2: error: .*{says}") as caught:
        kernel(CpuDevice(arch=75, compiler="nvidia"), body)
    assert not isinstance(caught.value, NeedsGpu)


@needs_nvrtc
@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("__trap();", "trap"),
        ("*x = clock() / *x;", "an integer division by zero"),
        ("assert(*x);", "assertion"),
    ],
)
def test_a_failure_ends_the_launch_and_names_its_line(kernel, body, says):
    device = CpuDevice(compiler="nvidia")
    with pytest.raises(KernelError, match=f"mine.cu:2: {says}"):
        kernel(device, body)(1, 1, device.zeros(1, np.uint32))


COUNTER = """
.global .align 4 .u32 count = 5;
.entry add(.param .u8 small, .param .align 4 .b8 pair[8]) {
  .reg .b32 %r<2>;
  ld.param.u32 %r0, [pair+4];
  { .reg .b32 %r0; mov.b32 %r0, 99; }
  atom.global.add.u32 %r1, [count], %r0;
  ret;
}
"""


def test_modules_with_the_same_code_keep_their_own_variables():
    first, second = PtxModule(COUNTER, "first"), PtxModule(COUNTER, "second")
    assert first.kernel("add").parameters == ((0, 1), (4, 8))
    for module in (first, second, first):
        module.kernel("add").launch((1, 1, 1), (2, 1, 1), 0, np.uint32([0, 0, 10]).tobytes())
    assert [module.globals.bytes_of("count").view(np.uint32)[0] for module in (first, second)] == [45, 25]


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("tile", "tile"),
        ("_ZZ6kernelPfE4tile", "tile"),
        ("_ZZ4sumsILi128EEvPfE2s2_0", "s2"),
        ("_ZN3lab7filter3E", "filter3"),
        ("_ZZ1kE10tile_16x16", "tile_16x16"),
    ],
)
def test_a_variable_has_the_name_that_its_source_gave_it(symbol, name):
    assert Variable(symbol, "shared", "b8", 4, 4).source_name == name


def test_a_config_chooses_the_front_end(cli, tmp_path, no_extra):
    config = {"model": str(FIXTURES / "llama"), **SMALL, "prompts": ["Hi"], "sampling": {"max_tokens": 1}}
    (tmp_path / "run.yaml").write_text(yaml.safe_dump(config))
    cli("run", "run.yaml", "--set", "compiler=host").expect(0, "Front end  the host's C++ compiler")
    cli("run", "run.yaml", "--set", "compiler=nvidia").expect(2, 'pip install ".[nvidia]"')
    cli("run", "run.yaml", "--set", "compiler=nvcc").expect(2, "unknown compiler 'nvcc'")


def test_a_plugin_that_needs_nvidias_compiler_is_not_checked_without_it_and_never_fails(cli):
    ran = cli("check", EXAMPLES / "toolkit" / "pipeline.py", "--compiler", "host", "--device", "cpu")
    assert "FAIL" not in ran.expect(2, "SKIP", "keeps it from NVIDIA's", "nothing was checked").out


@needs_nvrtc
def test_constants_have_64_bits_and_a_narrowed_double_is_flushed(kernel):
    device = CpuDevice(compiler="nvidia")
    x = device.to_device(np.array([0.0, 1e-40]).view(np.uint32))
    body = 'asm("add.s64 %0, %0, -0x80000000;" : "+l"(*(long long*)x)); ((float*)x)[2] = ((double*)x)[1];'
    kernel(device, body)(1, 1, x)
    assert device.to_host(x)[:3].tolist() == [0x80000000, 0xFFFFFFFF, 0]


@needs_nvrtc
def test_a_kernel_that_is_launched_in_clusters_needs_a_gpu(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void __cluster_dims__(2) k(int* x) { *x = 1; }")
    with pytest.raises(NeedsGpu, match="thread block clusters"):
        CpuDevice(compiler="nvidia").kernel(tmp_path / "k.cu", "k")
