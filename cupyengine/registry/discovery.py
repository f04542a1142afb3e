"""Finds the variants: bundled files, installed packages, and files that the user names."""

import copy
import functools
import importlib.metadata
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pluggy

from cupyengine.errors import InputError, unknown, with_type
from cupyengine.paths import PLUGINS_DIR, user_path
from cupyengine.registry import hooks, kinds
from cupyengine.registry.plugin_module import import_file
from cupyengine.variant import Variant

BUNDLED = "bundled"
_HOOK = hooks.cupyengine_variants.__name__


@dataclass(frozen=True)
class Entry:
    variant: type[Variant]
    origin: str
    """`bundled`, the path of a file, or the name of a package."""


class Registry:
    """pluggy runs here, at start-up, and never during a step."""

    def __init__(self, files: Iterable[str | Path] = ()) -> None:
        self.broken: dict[str, str] = {}
        """Installed plugins that failed to load, with the reason. They stop only runs that need them."""
        self._entries: dict[tuple[str, str], Entry] = {}
        self._clashes: dict[tuple[str, str], str] = {}
        bundled = tuple(sorted(PLUGINS_DIR.glob("*/*.py")))
        self._add(_bundled_variants(bundled), BUNDLED)
        for path in dict.fromkeys(user_path(file).resolve() for file in files):
            if path not in bundled:
                self._add(_call_hook(import_file(path, once=False), str(path)), str(path))
        for point in importlib.metadata.entry_points(group=hooks.PROJECT):
            origin = f"package {point.dist.name if point.dist else point.name}"
            try:
                self._add(_call_hook(point.load(), origin), origin, installed=True)
            except (Exception, SystemExit) as error:
                self.broken[origin] = str(error) if isinstance(error, InputError) else with_type(error)

    def entries(self, kind: str | None = None) -> list[Entry]:
        """In the order of the kinds, then by falling priority."""
        found = [entry for entry in self._entries.values() if kind in (None, entry.variant.kind)]
        return sorted(
            found, key=lambda e: ([*kinds.KINDS].index(e.variant.kind), -e.variant.priority, e.variant.name)
        )

    def is_foreign(self, variant: type[Variant]) -> bool:
        """Whether it comes from a user's file or package."""
        return any(entry.variant is variant and entry.origin != BUNDLED for entry in self._entries.values())

    def named(self, kind: str, name: str) -> type[Variant]:
        if clash := self._clashes.get((kind, name)):
            raise InputError(clash)
        if (kind, name) not in self._entries:
            names = [entry.variant.name for entry in self.entries(kind)]
            broken = "".join(f"; {origin} did not load: {why}" for origin, why in self.broken.items())
            raise InputError(unknown(f"{kind} variant", name, names) + broken)
        return self._entries[kind, name].variant

    def derive(self, change: Callable[[type[Variant]], type[Variant]]) -> Self:
        """A registry with `change(variant)` in the place of each variant."""
        derived = copy.copy(self)
        derived._entries = {
            key: Entry(change(each.variant), each.origin) for key, each in self._entries.items()
        }
        return derived

    def _add(self, variants: Iterable[type[Variant]], origin: str, *, installed: bool = False) -> None:
        added: dict[tuple[str, str], Entry] = {}
        for variant in variants:
            key = _key(variant, origin)
            if earlier := added.get(key) or self._entries.get(key):
                clash = f"{key[0]} variant {key[1]!r} is defined twice, by {earlier.origin} and by {origin}"
                if installed and earlier.origin != BUNDLED:  # neither may silently win
                    self._clashes[key] = clash
                raise InputError(clash)
            added[key] = Entry(variant, origin)
        self._entries.update(added)


@functools.cache
def _bundled_variants(files: tuple[Path, ...]) -> list[type[Variant]]:
    plugins = [kinds, *(import_file(path, once=True) for path in files)]
    return [variant for plugin in plugins for variant in _call_hook(plugin, BUNDLED)]


def _call_hook(plugin: object, origin: str) -> list[type[Variant]]:
    manager = pluggy.PluginManager(hooks.PROJECT)  # one each, so that a failure names its plugin
    manager.add_hookspecs(hooks)
    try:
        manager.register(plugin, origin)
        marked = [caller.name for caller in manager.get_hookcallers(plugin) or []]
        results = [list(result) for result in manager.hook.cupyengine_variants()]
    except Exception as error:
        raise InputError(f"plugin {origin}: {_HOOK} failed: {with_type(error)}") from None
    if misspelt := [name for name in marked if name != _HOOK]:
        raise InputError(f"plugin {origin}: {unknown('hook', misspelt[0], [_HOOK])}")
    if not results:
        raise InputError(f"plugin {origin} needs a function {_HOOK}, marked @hookimpl, that returns classes")
    return results[0]


def _key(variant: object, origin: str) -> tuple[str, str]:
    kind, name = getattr(variant, "kind", None), getattr(variant, "name", None)
    if not (isinstance(variant, type) and issubclass(variant, Variant)) or kind not in kinds.KINDS:
        raise InputError(f"plugin {origin}: {variant!r} is not a subclass of a contract such as Attention")
    if not isinstance(name, str) or name in ("", "auto"):
        raise InputError(f"plugin {origin}: {variant.__name__} needs a `name`, other than 'auto'")
    if inspect.isabstract(variant):
        missing = ", ".join(sorted(variant.__abstractmethods__))  # type: ignore[attr-defined]
        raise InputError(f"plugin {origin}: {variant.__name__} does not define {missing}")
    return variant.kind, name
