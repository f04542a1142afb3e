"""The base of every set of options: validated once, with one plain message for the first fault."""

from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from cupyengine.config.vllm_keywords import Neutral, require_neutral
from cupyengine.errors import OptionError, shorten, unknown


class Schema(BaseModel):
    """A pydantic model that raises OptionError, and offers the nearest key for an unknown one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=())

    nested: ClassVar[dict[str, str]] = {}
    """Keys that are often put here by mistake, each with the key that it belongs under."""
    neutral: ClassVar[Neutral] = {}
    """Keys that are not supported, and pass where they ask for nothing."""

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise explain(error) from None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in values:
            if key in cls.nested:
                home = cls.nested[key]
                raise OptionError((key,), f"`{key}` belongs under `{home}`, as {home}.{key}", named=True)
            if key in cls.model_fields:
                continue
            if key not in cls.neutral:
                raise OptionError((key,), unknown("key", key, cls.model_fields), named=True)
            require_neutral(key, values[key], cls.neutral)
        return {key: value for key, value in values.items() if key in cls.model_fields}


def explain(error: ValidationError) -> OptionError:
    first = error.errors(include_url=False)[0]
    path, cause = first["loc"], first.get("ctx", {}).get("error")
    if isinstance(cause, OptionError):
        return OptionError((*path, *cause.path), cause.problem, named=cause.named)
    if cause is not None:
        return OptionError(path, str(cause))
    if first["type"] == "missing":
        return OptionError(path, "this key is required")
    problem = first["msg"].replace("Input should", "must").replace(" a valid ", " a ").split(", unable to")[0]
    problem = problem.replace("a integer", "an integer").split(" or instance of")[0]
    return OptionError(path, f"{problem}, not {shorten(first['input'])}")


def word(what: str, *words: str, **spellings: str) -> BeforeValidator:
    """One of `words` in any letter case. `spellings` are other names for them."""

    def validate(value: Any) -> str:
        text = str(value).strip().lower()
        if spellings.get(text, text) not in words:
            raise ValueError(unknown(what, value, words))
        return spellings.get(text, text)

    return BeforeValidator(validate)


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {value}")
    return value


AUTO_IS_NONE = BeforeValidator(lambda value: None if str(value).strip().lower() == "auto" else value)

Integer = Annotated[int, BeforeValidator(_no_boolean)]
Number = Annotated[float, BeforeValidator(_no_boolean)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_no_boolean)]
