"""The example package, built and installed by pip, is found through its entry point."""

import os
import subprocess
import sys

import pytest

from tests.commands import EXAMPLES
from tests.tiny import FIXTURES


@pytest.mark.slow
@pytest.mark.parametrize("folder", [EXAMPLES, FIXTURES / "first_release"], ids=["current", "first_release"])
def test_it_installs_and_passes_its_own_tests(tmp_path, folder):
    package = folder / "plugin_package"

    def python(*arguments, **environment):
        command = [sys.executable, "-m", *map(str, arguments)]
        ran = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    site = str(tmp_path / "site")
    python("pip", "install", "--no-deps", "--target", site, package)
    assert "unrolled" not in python("cupyengine", "plugins")
    assert "unrolled     package cupyengine-example" in python("cupyengine", "plugins", PYTHONPATH=site)
    assert " passed, " in python("pytest", "-p", "no:cacheprovider", package / "tests", PYTHONPATH=site)
