"""What a real browser makes of a page."""

import os
import shutil
import subprocess

import pytest

needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)


def dom_of(page, after_ms=0):
    """`after_ms` passes on the page's own clock, which does not wait."""
    flags = [*FLAGS.split(), *[f"--virtual-time-budget={after_ms}"] * bool(after_ms)]
    command = ["chromium", *flags, f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
