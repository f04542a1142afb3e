"""Where the bundled files are: beside the package in a checkout, inside it in a wheel."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

CUDA_DIR = _ROOT / "cuda"
PLUGINS_DIR = _ROOT / "plugins"
CONFIGS_DIR = _ROOT / "configs"
PEERS_DIR = _ROOT / "benchmarks" / "peers"
"""Other libraries' kernels, to time ours against. They import torch, so no wheel has them."""


def user_path(path: str | Path) -> Path:
    """A path that a user wrote. `~name` stays as it is if there is no such user."""
    return Path(os.path.expanduser(path))


def cache_dir() -> Path:
    """The folder of kernels compiled for the CPU device. It is safe to delete."""
    if chosen := os.environ.get("CUPYENGINE_CACHE"):
        return user_path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cupyengine"
