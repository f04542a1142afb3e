"""Turns what a config asks for (`auto`, a name, or a name with options) into a variant."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from cupyengine.device import Device
from cupyengine.errors import InputError, unknown
from cupyengine.ops.base import Operation, refusal
from cupyengine.ops.kv_format import KvFormat
from cupyengine.registry.discovery import BUNDLED, Registry
from cupyengine.registry.kinds import NESTED
from cupyengine.variant import Variant, missing_features

Wanted = str | Mapping[str, Any]


@dataclass(frozen=True)
class Choice:
    variant: type[Any]
    options: dict[str, Any] = field(default_factory=dict)

    def __call__(self, *arguments: Any) -> Any:
        """Builds the variant. It refuses an option's value by raising ValueError."""
        try:
            return self.variant(*arguments, **self.options)
        except ValueError as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self.variant.kind} variant {self.variant.name!r}: {error}") from error

    def as_config(self) -> Wanted:
        options = {
            key: value.as_config() if isinstance(value, Choice) else value
            for key, value in self.options.items()
        }
        return {"name": self.variant.name, **options} if options else str(self.variant.name)


def split_wanted(kind: str, wanted: Wanted) -> tuple[str, dict[str, Any]]:
    """The name and the options."""
    options = dict(wanted) if isinstance(wanted, Mapping) else {"name": wanted}
    name = options.pop("name", "auto")
    if not isinstance(name, str):
        raise InputError(f"{kind} needs a variant's name, as in `{kind}: {{name: ..., option: ...}}`")
    return name, options


def choose(
    registry: Registry,
    kind: str,
    wanted: Wanted,
    device: Device | None = None,
    spec: Any = None,
    *,
    capturable: bool = False,
) -> Choice:
    """With no `device`, only the names are checked. `capturable` narrows what `auto` may take."""
    name, options = split_wanted(kind, wanted)
    names = [entry.variant.name for entry in registry.entries(kind)]
    if name not in names and name.lower() in (*names, "auto"):
        name = name.lower()
    if name != "auto":
        variant = registry.named(kind, name)
        if why := _refusal(variant, device, spec):
            raise InputError(f"{kind} variant {name!r} cannot serve this model on this device: {why}")
    else:
        reasons = []
        for variant in (entry.variant for entry in registry.entries(kind) if entry.origin == BUNDLED):
            if capturable and not getattr(variant, "capturable", False):
                continue
            if not (why := _refusal(variant, device, spec)):
                break
            reasons.append(f"{variant.name}: {why}")
        else:
            raise InputError(f"no {kind} variant fits ({'; '.join(reasons)})")
    known = option_names(variant)
    require_options(kind, variant.name, options, known)
    for option in known:
        if NESTED.get(option) == kind:  # an option that is itself a variant, such as `eviction`
            options[option] = choose(registry, option, options.get(option, "auto"))
    return Choice(variant, options)


def choose_kv_format(registry: Registry, wanted: Wanted) -> KvFormat | None:
    """Here `auto` is no variant, but the model's own dtype. It needs no device."""
    name, options = split_wanted("kv_cache_dtype", wanted)
    if name.lower() == "auto":
        require_options("kv_format", "auto", options, ())
        return None
    kv_format: KvFormat = choose(registry, "kv_format", wanted)()
    return kv_format


def option_names(variant: type[Variant]) -> list[str]:
    parameters = inspect.signature(variant).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]


def require_options(kind: str, name: str, options: Iterable[str], known: Collection[str]) -> None:
    if wrong := [option for option in options if option not in known]:
        raise InputError(f"{kind} variant {name!r}: {unknown('option', wrong[0], known)}")


def _refusal(variant: type[Variant], device: Device | None, spec: Any) -> str | None:
    if device and issubclass(variant, Operation):
        return refusal(variant, device, spec)
    return missing_features(variant, spec)
