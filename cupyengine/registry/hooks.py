"""The one hook that a plugin implements."""

from collections.abc import Iterable

import pluggy

from cupyengine.variant import Variant

PROJECT = "cupyengine"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def cupyengine_variants() -> Iterable[type[Variant]]:
    """The classes that this plugin adds. Each subclasses the contract of its kind."""
    raise NotImplementedError
