"""A torch-free LLM inference engine in Python and CuPy, and a lab for the people who write its parts."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cupyengine.config.sampling_params import BeamSearchParams, SamplingParams
    from cupyengine.engine.llm import LLM

__version__ = "0.1.0"

__all__ = ["LLM", "BeamSearchParams", "SamplingParams"]

_HOMES = {
    "LLM": "cupyengine.engine.llm",
    "BeamSearchParams": "cupyengine.config.sampling_params",
    "SamplingParams": "cupyengine.config.sampling_params",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that the command line starts quickly."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cupyengine' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
