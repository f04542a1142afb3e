from pathlib import Path

from cupyengine.lab.bench.pytest_options import FOUND, ITEMS, PLUGIN, asks_for_benchmarks

HERE = Path(__file__).parent


def pytest_configure(config):
    """With no path given, a run that saves or compares is about the benchmarks alone."""
    from cupyengine.lab.bench.suites.suite import bundled_suites

    config.pluginmanager.import_plugin(PLUGIN)
    if config.args_source is not config.ArgsSource.ARGS and asks_for_benchmarks(config):
        config.args = [str(HERE)]
    if any(HERE.is_relative_to(Path(path).resolve()) for path in config.args):
        config.args = [path for path in config.args if path != str(ITEMS)]  # test_suites.py is the same test
        if FOUND in config.stash:
            config.option.bench_config = [*map(str, bundled_suites().values()), *config.stash[FOUND]]
