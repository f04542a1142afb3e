"""The suites in configs/bench/, or those named by `--bench-config`."""

from cupyengine.lab.bench.pytest_items import test_suite

__all__ = ["test_suite"]
