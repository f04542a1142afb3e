"""Says what to install when an optional extra is missing."""

import importlib.util

from cupyengine.errors import InputError

_MODULES = {"serve": ("fastapi", "prometheus_client", "uvicorn"), "ray": ("ray", "pyarrow", "pandas")}


def require_extra(extra: str, needed_by: str) -> None:
    if missing := [name for name in _MODULES[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(
            f'{needed_by} needs {", ".join(missing)}; in the project\'s folder run `pip install ".[{extra}]"`'
        )
