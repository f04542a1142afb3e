"""Says what to install when an optional extra, or the right system, is missing."""

import importlib.util
import sys

from cupyengine.errors import InputError

_MODULES = {
    "plot": ("matplotlib",),
    "ray": ("ray", "pyarrow", "pandas"),
    "serve": ("fastapi", "prometheus_client", "uvicorn"),
}


def how_to_install(extra: str) -> str:
    """The project is on no package index, so its bare name would fetch nothing, or somebody else's."""
    return f'in the project\'s folder run `pip install ".[{extra}]"`'


def extra_missing(extra: str, needed_by: str) -> str | None:
    """Why `needed_by` cannot work here, if it cannot."""
    missing = [name for name in _MODULES[extra] if importlib.util.find_spec(name) is None]
    return f"{needed_by} needs {', '.join(missing)}; {how_to_install(extra)}" if missing else None


def require_extra(extra: str, needed_by: str) -> None:
    if why := extra_missing(extra, needed_by):
        raise InputError(why)


def require_unix() -> None:
    if sys.platform == "win32":
        raise InputError("cupyengine does not run on Windows itself; install it under WSL 2")
