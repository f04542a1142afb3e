"""The base of all that is read from a saved run."""

from pydantic import ConfigDict

from cupyengine.config.schema import Schema


class Saved(Schema):
    """Passes over the keys that a later release has added."""

    model_config = ConfigDict(extra="ignore")

    def __init__(self, /, **values: object) -> None:
        super().__init__(**{key: value for key, value in values.items() if key in type(self).model_fields})
