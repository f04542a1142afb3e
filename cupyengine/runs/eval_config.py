"""A config's `eval` key."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from cupyengine.config.schema import Count, Integer, Number, Schema

_LISTED = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class NeedleConfig(Schema):
    lengths: Annotated[list[Count], Field(min_length=1), _LISTED]
    """In tokens, the question and its answer included."""
    depths: Annotated[list[Annotated[Number, Field(ge=0, le=1)]], Field(min_length=1), _LISTED] = [0, 0.5, 1]
    """Where the needle lies: 0 is the start of the haystack, and 1 its end."""
    trials: Annotated[Count, Field(le=1000)] = 1


class EvalConfig(Schema):
    text: str | None = None
    """A file: the text to score, or with `needle` the haystack."""
    tokens: Annotated[Integer, Field(ge=2)] | None = None
    """How many of its tokens are used. None is all of them."""
    prefill: Annotated[Integer, Field(ge=0)] = 64
    """How many of those are a prompt. The rest go through decode steps."""
    needle: NeedleConfig | None = None
    exact_model: str | None = None
    """The model to compare with, if that is another: the original of a quantised checkpoint."""

    @model_validator(mode="after")
    def _one_test(self) -> Self:
        if not (self.text or self.needle):
            raise ValueError("give `text`, a file to score, or `needle`")
        if self.needle and (given := self.model_fields_set & {"tokens", "prefill"}):
            raise ValueError(f"`{min(given)}` does not go with `needle`, which has `lengths`")
        if self.needle and self.exact_model:
            raise ValueError("`exact_model` does not go with `needle`, which compares with no model")
        return self
