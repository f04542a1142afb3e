"""A case of a suite is a value for each axis of its kind."""

from pathlib import PurePath
from typing import Annotated, Any, ClassVar, Self

from pydantic import ConfigDict, Field

from cupyengine.config.schema import Count, Integer, Schema
from cupyengine.device import Device

Size = Annotated[Count, Field(le=2**20)]
SizeOrZero = Annotated[Integer, Field(ge=0, le=2**20)]


class Axes(Schema):
    """The base of each kind's axes. A field is an axis that a suite's `matrix` may vary."""

    model_config = ConfigDict(frozen=True)

    named: ClassVar[tuple[str, ...]] = ()
    """The axes that every id shows. Others show only off their defaults, so adding one changes no id."""

    def on(self, device: Device) -> Self:
        """With `dtype: auto` decided."""
        if getattr(self, "dtype", None) != "auto":
            return self
        return self.model_copy(update={"dtype": device.capabilities.default_dtype.name})

    def values(self) -> dict[str, Any]:
        """With no path of this machine in them."""
        values = self.model_dump()
        return values | ({"model": PurePath(values["model"]).name} if "model" in values else {})

    @property
    def id(self) -> str:
        fields = type(self).model_fields
        shown = (
            item
            for item in self.values().items()
            if item[0] in self.named or item[1] != fields[item[0]].default
        )
        return "-".join(_part(key, value) for key, value in shown)


def _part(key: str, value: Any) -> str:
    """Only characters that `pytest -k` takes. A word speaks for itself."""
    if value is True:
        return key
    return value if isinstance(value, str) and not value[:1].isdigit() else f"{key}:{value}"
