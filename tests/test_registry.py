"""Where plugins come from, and what is said of those that do not load."""

import subprocess
import sys

import pytest

from cupyengine.cli.templates import plugin_files
from cupyengine.errors import InputError
from cupyengine.registry.discovery import Registry

PLUGIN = plugin_files("eviction", "mine")["mine.py"]


def install(folder, name, text):
    """As pip leaves a package with an entry point."""
    (folder / f"{name}.py").write_text(text)
    (info := folder / f"{name}-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[cupyengine]\n{name} = {name}\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for path in tmp_path.glob("*.py"):
        sys.modules.pop(path.stem, None)


BROKEN = [
    ('name = "mine"', 'name = "lru"', r"'lru' is defined twice, by bundled and by .*mine\.py"),
    ("def cupyengine_variants", "def cupyengine_varaints", "'cupyengine_varaints' .did you mean"),
    ("@hookimpl\n", "", "needs a function cupyengine_variants, marked @hookimpl"),
    ("from collections", "from colections", r"mine\.py:7 failed to import: ModuleNotFoundError"),
    ("class Mine(Eviction):", "class Mine(Eviction)", r"mine\.py failed to import: SyntaxError.*line 12"),
    ("def victim", "def victims", "Mine does not define victim"),
    ("return [Mine]", "return [Mine(None)]", "is not a subclass of a contract"),
]


@pytest.mark.parametrize(("old", "new", "says"), BROKEN)
def test_a_broken_file_is_named_with_its_fault(tmp_path, old, new, says):
    (path := tmp_path / "mine.py").write_text(PLUGIN.replace(old, new))
    with pytest.raises(InputError, match=says):
        Registry([path])


def test_an_installed_package_is_found_and_a_broken_one_stops_only_its_users(site):
    install(site, "sound_plugin", PLUGIN)
    install(site, "broken_plugin", "raise RuntimeError('no luck')")
    registry = Registry()
    assert {e.variant.name: e.origin for e in registry.entries("eviction")}["mine"] == "package sound_plugin"
    assert registry.named("eviction", "lru").name == "lru"
    with pytest.raises(InputError, match="package broken_plugin did not load: RuntimeError: no luck"):
        registry.named("eviction", "theirs")


def test_of_two_packages_with_one_name_neither_wins(site):
    install(site, "first_plugin", PLUGIN)
    install(site, "second_plugin", PLUGIN)
    registry = Registry()
    with pytest.raises(InputError, match=r"defined twice, by package \w+_plugin and by package \w+_plugin"):
        registry.named("eviction", "mine")


def test_nothing_is_loaded_from_the_current_folder(tmp_path):
    leaves_a_mark = "open('loaded', 'w').close()\n"
    install(tmp_path, "nearby_plugin", leaves_a_mark + PLUGIN)
    for name in ("random", "numpy", "conftest"):
        (tmp_path / f"{name}.py").write_text(leaves_a_mark)
    command = [sys.executable, "-m", "cupyengine", "check", "--only", "eviction"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert "PASS eviction/lru" in ran.stdout and "mine" not in ran.stdout
    assert not (tmp_path / "loaded").exists()
