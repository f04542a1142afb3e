"""Starts another Python that imports what this one does, and nothing from the current folder."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


def start_python(
    code: str, *arguments: str, defaults: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> "subprocess.Popen[bytes]":
    """All that it prints comes through its `stdout`. `defaults` are for variables that are not set."""
    search_path = os.pathsep.join([*filter(None, sys.path), str(_PACKAGE.parent)])
    return subprocess.Popen(
        [sys.executable, "-P", "-c", code, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=pass_fds,
        env={**(defaults or {}), **os.environ, "PYTHONPATH": search_path},
    )
