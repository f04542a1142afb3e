"""`check` on plugins that are narrow, approximate, in need of a GPU, or fatal to their process."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.commands import FLOAT32, declare, edit, needs_nvrtc, needs_sanitizer, place
from tests.tiny import FIXTURES, expected_rows, greedy, tiny_llm, tokens_of

pytestmark = needs_sanitizer

SMALL = "conv1d/mine/float32-taps=5-signals=9-length=257"


@pytest.fixture
def conv1d(cli):
    cli("new", "conv1d", "mine").expect(0)
    declare("mine.py", FLOAT32)


@pytest.mark.slow
def test_a_narrow_variant_is_checked_on_what_it_declares_and_serves_decode(cli):
    cli("new", "attention", "mine")
    declare("mine.py", FLOAT32, "decode_only = True")
    cli("check", "mine.py").expect(
        0, "PASS", "skipped: it takes float32, not bfloat16", "skipped: it is decode only"
    )
    llm, row = (
        tiny_llm(plugins=["mine.py"], attention={"decode": "mine", "prefill": "auto"}),
        expected_rows()[0],
    )
    assert llm.stats()["options"]["attention"]["decode"] == "mine"
    assert tokens_of(llm.generate([row["prompt"]], greedy(len(row["output"])))) == [row["output"]]


@pytest.mark.slow
def test_an_approximate_variant_gets_its_error(cli, conv1d):
    edit("mine.cu", "(sum);", "(1.03f * sum);")
    cli("check", "mine.py", "--only", SMALL).expect(1, "by up to 0.03 of a row's norm")
    declare("mine.py", "approximate = True")
    ran = cli("check", "mine.py", "--only", SMALL).expect(0, "APPROXIMATE", "3.0e-02 in float32", "--model")
    assert "PASS" not in ran.out


@pytest.mark.slow
def test_an_approximate_variant_is_held_to_its_bound(cli, conv1d):
    edit("mine.cu", "(sum);", "(1.03f * sum);")
    declare("mine.py", "approximate = True", "error_bound = 0.02")
    cli("check", "mine.py", "--only", SMALL).expect(1, "by up to 0.03 of a row's norm (the limit is 0.02)")
    edit("mine.py", "0.02", "0.04")
    cli("check", "mine.py", "--only", SMALL).expect(0, "APPROXIMATE")


@pytest.mark.slow
def test_an_approximate_variant_is_timed(cli, conv1d):
    edit("mine.cu", "(sum);", "(1.03f * sum);")
    declare("mine.py", "approximate = True")
    matrix = "matrix: {dtype: float32, taps: 5, batch: 1, length: 300}\n"
    Path("suite.yaml").write_text(f"kind: conv1d\nplugins: [mine.py]\nvariants: [mine]\n{matrix}")
    assert "wrong" not in cli("bench", "suite.yaml").expect(0, "mine").out


def test_an_approximate_variant_must_still_write_its_output(cli, conv1d):
    declare("mine.py", "approximate = True")
    edit("mine.cu", "out[index] =", "if (index) out[index] =")
    cli("check", "mine.py").expect(1, "is unwritten")


@pytest.mark.slow
@pytest.mark.parametrize("narrow", [(), ("decode_only = True",)], ids=["any step", "decode only"])
def test_an_approximate_variant_gets_its_change_in_perplexity(cli, narrow):
    cli("new", "attention", "mine")
    declare("mine.py", "approximate = True", *narrow)
    edit("mine.cu", "first_visible(end - 1)", "max(end - 2, 0)")
    case = "attention/mine/bfloat16-num_heads=15-num_kv_heads=5-head_dim=64-kv_lens=15+16+17"
    ran = cli("check", "mine.py", "--only", case, "--model", FIXTURES / "llama").expect(0, "APPROXIMATE")
    before, after, change = map(
        float, re.search(r"([\d.]+) with the default.* ([\d.]+) with.*\((.*)%", ran.out).groups()
    )
    assert change == pytest.approx(100 * (after / before - 1), abs=0.01)
    assert abs(change) > 0.1


@needs_nvrtc
def test_what_the_cpu_cannot_run_is_not_called_wrong(cli, conv1d):
    edit("mine.cu", "float sum = 0;", 'float sum = 0; asm volatile("wgmma.fence.sync.aligned;");')
    ran = cli("check", "mine.py", "--only", SMALL, "--device", "cpu")
    refusal = f"cannot run the instruction wgmma.fence.sync.aligned ({place('mine.cu', 'wgmma')})"
    ran.expect(2, "SKIP conv1d/mine", "needs a GPU", refusal, "nothing was checked")
    assert "FAIL" not in ran.out


@needs_nvrtc
def test_code_that_only_the_cpu_compiles_fails(cli, conv1d):
    edit("mine.cu", "float sum = 0;", "float sum = 0 * strlen(__FILE__);")
    cli("check", "mine.py", "--only", SMALL, "--device", "cpu").expect(1, "would not run on a GPU", "strlen")


FATAL = {
    "import ctypes; ctypes.string_at(0)": "the process died of SIGSEGV",
    "import os; os._exit(7)": "the process exited with status 7",
    "while True: pass": "mine.py:19: endless loop",
    "{}['key']": "KeyError",
}


@pytest.mark.parametrize(("code", "says"), FATAL.items(), ids=["crash", "exit", "loop", "exception"])
def test_the_command_goes_on_after_a_fatal_plugin(cli, code, says):
    cli("new", "allocator", "mine")
    cli("new", "allocator", "sound")
    edit("mine.py", "        table = self.tables[seq.id]\n", f"        {code}\n        table = None\n")
    timeout = 0.4 if "while" in code else 10
    ran = cli("check", "mine.py", "sound.py", "--timeout", timeout)
    ran.expect(1, "FAIL allocator/mine", says, "PASS allocator/sound", "1 passed, 1 failed")


def test_what_a_kernel_prints_is_shown_as_text(cli, conv1d):
    edit("mine.cu", "float sum = 0;", 'float sum = 0; if (!index) printf("\\x1b[2J%d taps\\n", num_taps);')
    assert "\x1b" not in cli("check", "mine.py", "--only", SMALL).expect(0, "\\x1b[2J5 taps").out


@pytest.mark.slow
def test_the_same_checks_run_from_pytest(cli, conv1d):
    edit("mine.cu", "float sum = 0;", "float sum = length == 257;")
    Path("test_mine.py").write_text(
        "import pytest\nfrom cupyengine.testing import checks\n\n"
        'SOME = [check for check in checks("mine.py") if "signals=9" in str(check)]\n\n'
        '@pytest.mark.parametrize("check", SOME, ids=str)\n'
        "def test_mine(check):\n    check()\n"
    )
    command = [sys.executable, "-m", "pytest", "-rfs"]
    out = subprocess.run(command, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed, 4 skipped" in out
    assert f"FAILED test_mine.py::test_mine[{SMALL}]" in out and "it takes float32, not float16" in out


BAD = [
    (["absent.py"], "absent.py is not a file"),
    (["mine.bench.yaml"], "neither a plugin"),
    (["mine.py", "mine.cu"], "by itself"),
    (["mine.py", "--as", "conv1d"], "need a CUDA file"),
    (["mine.cu", "--only", "conv1d"], "are for plugins"),
    (["mine.cu", "--as", "conv1d", "--reference", "mine.py"], "not both"),
    (["--timeout", "nan"], "--timeout must be"),
    (["--only", "atention"], "did you mean 'attention'"),
    (["mine.py", "--only", "conv1d/naive"], "there is no variant that matches"),
    (["mine.py", "--only", "conv1d/mine/float32"], "unknown case"),
]


@pytest.mark.parametrize(("arguments", "says"), BAD)
def test_bad_input(cli, conv1d, arguments, says):
    assert cli("check", *arguments).expect(2, says).err.count("\n") == 1
