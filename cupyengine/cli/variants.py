"""Finds a misspelt variant in any run of a matrix before the first one starts, and names its line."""

import functools
from collections.abc import Sequence

from cupyengine.engine.build import check_names
from cupyengine.registry import Registry
from cupyengine.run_config import RunConfig
from cupyengine.schema import OptionError


def check_variants(runs: Sequence[RunConfig]) -> None:
    registry_of = functools.cache(Registry)
    for run in runs:
        try:
            check_names(registry_of(tuple(run.plugins)), run)
        except OptionError as error:
            raise run.error(error.path, error) from None
