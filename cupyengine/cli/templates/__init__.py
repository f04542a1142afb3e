"""The files that `cupyengine new` writes."""

import json
import re
from pathlib import Path
from string import Template

from cupyengine import plugin
from cupyengine.cli.templates.wrapping import wrap_kernels
from cupyengine.errors import InputError, unknown
from cupyengine.paths import CUDA_DIR, PLUGINS_DIR
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS, NESTED

_HERE = Path(__file__).parent
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
_YAML_WORDS = {"null", "true", "false", "yes", "no", "on", "off"}


def plugin_files(kind: str, name: str, source: Path | None = None) -> dict[str, str]:
    """Their text, by file name."""
    if kind not in KINDS:
        raise InputError(unknown("kind", kind, KINDS))
    if not _NAME.fullmatch(name) or name.lower() in {"auto", "all", *_YAML_WORDS}:
        raise InputError(
            f"{name!r} cannot be a name; use up to 64 letters, digits and _, and no word such as auto"
        )
    for each in (kind, "attention") if kind == "kv_format" else (kind,):  # a format comes with its reader
        if any(entry.variant.name == name for entry in Registry().entries(each)):
            raise InputError(f"there is already a variant of {each} named {name!r}; choose another name")
    title = "".join(part.capitalize() for part in name.split("_"))
    title += (
        kind.title().replace("_", "") if title in (*plugin.__all__, "Path", "None", "OrderedDict") else ""
    )

    if source:
        files = {f"{name}.py": wrap_kernels(kind, name, title, source)}
    elif templates := sorted(_HERE.glob(f"*/{kind}.*.in"), reverse=True):
        files = {
            name + path.stem.removeprefix(kind): Template(path.read_text()).substitute(name=name, Name=title)
            for path in templates
        }
    else:
        files = _copy_of_bundled(kind, name)
    suite = Template((_HERE / "bench.yaml.in").read_text()).substitute(kind=kind, name=name)
    files.setdefault(f"{name}.bench.yaml", suite)
    return files


def write_new(files: dict[str, str]) -> None:
    """Writes all of them to the current folder, or none."""
    written: list[Path] = []
    try:
        for name, text in files.items():
            with open(name, "x", encoding="utf-8") as file:
                written.append(Path(name))
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        why = (
            "it exists, and nothing is overwritten" if isinstance(error, FileExistsError) else error.strerror
        )
        raise InputError(f"cannot write {name}: {why}") from None


def _copy_of_bundled(kind: str, name: str) -> dict[str, str]:
    """The smaller operations start from the plugin that serves them, which is short already."""
    text = (PLUGINS_DIR / kind / f"{KINDS[kind].copied_from}.py").read_text()
    (kernel,) = set(re.findall(r'"(\w+/\w+\.cu)"', text))
    text = text.replace(f'"{kernel}"', 'Path(__file__).with_suffix(".cu")')
    text = re.sub(r'(?m)^    name = ".*"$', f"    name = {json.dumps(name)}", text)
    chosen = f"{NESTED[kind]}: {{{kind}: {name}}}" if kind in NESTED else f"{KINDS[kind].key}: {name}"
    about = (
        f'"""A copy of the bundled {kind} variant, to edit. Check it with `cupyengine check {name}.py`.\n\n'
        f'To put it in a model, add `plugins: [{name}.py]` and `{chosen}` to a config.\n"""'
    )
    header = f"{about}\n\nfrom pathlib import Path\n\n"
    return {f"{name}.py": header + text} | _copy_of_kernel(CUDA_DIR / kernel, f"{name}.cu", name)


def _copy_of_kernel(path: Path, copy: str, name: str) -> dict[str, str]:
    """With the headers that lie beside it, whose copies are named after the variant."""
    files = {copy: path.read_text()}
    for header in re.findall(r'#include "(.+)"', files[copy]):
        if (path.parent / header).exists():
            files[copy] = files[copy].replace(f'"{header}"', f'"{name}.{header}"')
            files |= _copy_of_kernel(path.parent / header, f"{name}.{header}", name)
    return files
