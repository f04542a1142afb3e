"""The shape of the tree: imports point one way."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

from cupyengine import plugin

ROOT = Path(__file__).parent.parent

# A module may import from its own folder and from those on later lines. The few files at the top of the
# package may also import from their own line.
LAYERS = [
    "__main__ __init__ cli testing",
    "serve lab",
    "runs plugin",
    "engine",
    "models tokenizer",
    "config",
    "registry",
    "ops cache",
    "device io variant",
    "errors extras paths __version__",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(folder):
    found = sorted((ROOT / folder).rglob("*.py"))
    assert found
    return found


def test_imports_point_one_way():
    wrong = []
    for path in sources("cupyengine"):
        own = path.relative_to(ROOT).with_suffix("").parts[1]
        for name in imports_of(path):
            package, _, rest = name.partition(".")
            part = rest.partition(".")[0]
            least = DEPTH[own] + (path.parent.name != "cupyengine")
            if package == "cupyengine" and part != own and DEPTH.get(part, -1) < least:
                wrong.append(f"{path.relative_to(ROOT)}: {name}")
    assert wrong == []


def test_no_folder_is_a_heap():
    files = [*sources("cupyengine"), *(ROOT / "cupyengine").rglob("*.in")]
    sizes = Counter(path.parent for path in files if path.name != "__init__.py")
    assert {folder: size for folder, size in sizes.items() if size > 13} == {}


def test_plugins_import_only_the_plugin_api():
    names = {
        name for path in sources("plugins") for name in imports_of(path) if name.startswith("cupyengine")
    }
    assert names - {f"cupyengine.plugin.{name}" for name in plugin.__all__} == set()


def test_no_torch_and_cupy_only_in_the_device():
    for path in sources("cupyengine") + sources("plugins"):
        packages = {name.partition(".")[0] for name in imports_of(path)}
        assert not packages & {"torch", "transformers", "pickle"}, path
        assert "cupy" not in packages or "device" in path.parts, path


def test_the_cuda_folder_cannot_hide_nvidias_namespace():
    assert list((ROOT / "cuda").rglob("*.py")) == []


def test_help_imports_nothing_heavy():
    script = "import sys; from cupyengine.cli import build_app; build_app(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & {"numpy", "pydantic", "yaml", "pytest", "huggingface_hub"}
