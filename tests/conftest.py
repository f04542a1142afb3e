import contextlib
import os
import signal

import pytest

from cupyengine.cli import main
from cupyengine.device.cpu.device import CpuDevice
from cupyengine.device.detect import open_device, probe_driver
from cupyengine.registry.discovery import Registry
from tests import hub_models, stand_in

# A bare `pytest --benchmark-compare` loads this file too, and needs no hypothesis.
with contextlib.suppress(ImportError):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
    settings.load_profile("seeded")

# Test processes share the cores. What depends on several threads asks for them, as test_threads.py does.
os.environ.setdefault("CUPYENGINE_CPU_THREADS", "1")

collect_ignore = ["fixtures"]  # an example package there has tests of its own

# With no GPU, `cuda` is the stand-in driver, which has to be in place before anything imports CuPy.
HAS_GPU, NO_STAND_IN = bool(probe_driver()[0]), stand_in.missing()
STAND_IN_CARDS = "h100,t4"
if not NO_STAND_IN:
    stand_in.install(STAND_IN_CARDS)

STAND_IN_SAMPLE = ("tests/device/test_ptx.py", "tests/device/test_launcher.py", "tests/device/test_cpu.py")
"""The files whose `cuda` tests always run on the stand-in. The others' need `-m stand_in`."""

needs_cuda = pytest.mark.skipif(not HAS_GPU and bool(NO_STAND_IN), reason=f"no GPU here, and {NO_STAND_IN}")


def on_stand_in(item):
    return not NO_STAND_IN and hasattr(item, "callspec") and item.callspec.params.get("device") == "cuda"


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "stand_in: a `cuda` test on the stand-in driver; run with `make test-cupy`"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in filter(on_stand_in, items):
        item.add_marker("stand_in")
    if "stand_in" not in config.getoption("markexpr"):
        left_out = {
            item for item in filter(on_stand_in, items) if not item.nodeid.startswith(STAND_IN_SAMPLE)
        }
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=list(left_out))


def pytest_runtest_setup(item):
    for mark in item.iter_markers("hub_model"):
        if why := hub_models.refusal(*mark.args):
            pytest.skip(why)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Only while such a test runs is there a GPU, so for all others `device: auto` is the CPU."""
    if NO_STAND_IN or not (on_stand_in(item) or "gpu" in getattr(item, "fixturenames", ())):
        return (yield)
    with stand_in.plugged_in(STAND_IN_CARDS):
        return (yield)


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    """Each device in turn. Kernels compiled on it are kept for the whole run."""
    return open_device(request.param)


@pytest.fixture(scope="session")
def cpu():
    return CpuDevice()


@pytest.fixture(scope="session", autouse=True)
def interrupts_are_heard():
    """A background job starts with Ctrl-C ignored, and would pass that on to the commands that tests stop."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def benchmarks_are_timed():
    """pytest-benchmark turns itself off in any command that inherits this from a parallel test run."""
    os.environ.pop("PYTEST_XDIST_WORKER", None)


@pytest.fixture(scope="session")
def registry():
    return Registry()


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command line in an empty folder."""
    from tests.commands import Ran  # which imports CuPy

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ran(ended.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def gpu():
    """The stand-in driver itself. Its `cuda:0` is an H100, and its `cuda:1` a T4."""
    if NO_STAND_IN:
        pytest.skip(NO_STAND_IN)
    return stand_in.the_driver()
