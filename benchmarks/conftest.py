from pathlib import Path

from cupyengine.lab.bench.pytest_options import PLUGIN

_TIMING_FLAGS = ("benchmark_autosave", "benchmark_save", "benchmark_compare", "benchmark_json")


def pytest_configure(config):
    """With no path given, a run that saves or compares is about the benchmarks alone."""
    config.pluginmanager.import_plugin(PLUGIN)
    if config.args_source is not config.ArgsSource.ARGS and any(map(config.getoption, _TIMING_FLAGS)):
        config.args = [str(Path(__file__).parent)]
