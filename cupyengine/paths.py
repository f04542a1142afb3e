"""Where the bundled files are: beside the package in a checkout, inside it in a wheel."""

import os
from collections.abc import Mapping
from pathlib import Path

from cupyengine.errors import InputError, unknown

_PACKAGE = Path(__file__).resolve().parent
_ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

CUDA_DIR = _ROOT / "cuda"
PLUGINS_DIR = _ROOT / "plugins"
CONFIGS_DIR = _ROOT / "configs"
REFERENCES_DIR = _ROOT / "references"
SUITES_DIR = CONFIGS_DIR / "bench"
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


def find_yaml(what: str, name: str | Path, bundled: Mapping[str, Path]) -> Path:
    """A file, or else one of `bundled` by its bare name, such as `quickstart`."""
    path = user_path(name)
    if str(name) in bundled and (path.is_dir() or not path.exists()):
        return bundled[str(name)]
    if path.suffix in (".py", ".cu"):
        raise InputError(f"{path} is code, and a {what} is a YAML file")
    if path.exists():
        return path
    if path.suffix:
        raise InputError(f"the {what} {path} does not exist")
    raise InputError(
        f"there is no file {path}, and it is an {unknown(f'bundled {what}', str(name), bundled)}"
    )


def yaml_files(folder: Path) -> dict[str, Path]:
    """By their paths below `folder`, with no suffix."""
    found = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in found}
