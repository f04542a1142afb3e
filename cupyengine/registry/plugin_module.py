"""Runs a plugin's file as a module, and traces an error back to its line there."""

import hashlib
import shlex
import sys
import traceback
from pathlib import Path
from types import ModuleType

from cupyengine.errors import InputError, with_type
from cupyengine.extras import how_to_install
from cupyengine.paths import PLUGINS_DIR

_PREFIX = "cupyengine_plugin_"


def import_file(path: Path, *, once: bool) -> ModuleType:
    """Runs the file's current text. A user's file is run anew each time, so edits take effect."""
    name = f"{_PREFIX}{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if once and name in sys.modules:
        return sys.modules[name]
    if not path.is_file():
        raise InputError(f"plugin {path} is not a file")
    if path.suffix != ".py":
        raise InputError(
            f"plugin {path} is not a .py file; `cupyengine new` writes one, or wraps a .cu in one"
        )
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        where = "{}:{}".format(*place) if (place := _last_place(error)) else path
        if isinstance(error, ModuleNotFoundError) and error.name == "cupy":
            problem = f"uses CuPy, and so needs a GPU; on one, {how_to_install('cuda12')} (or cuda13)"
            raise InputError(f"plugin {where} {problem}") from None
        raise InputError(f"plugin {where} failed to import: {with_type(error)}") from None
    return module


def blame(error: BaseException) -> str | None:
    """One message, if a user's plugin file led to this error."""
    if not (place := _last_place(error)):
        return None
    file, line = place
    return f"plugin {file}:{line}: {with_type(error)}; try `cupyengine check {shlex.quote(file)}`"


def _last_place(error: BaseException) -> tuple[str, int] | None:
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_PREFIX)
    ]
    return next((place for place in reversed(places) if not Path(place[0]).is_relative_to(PLUGINS_DIR)), None)
