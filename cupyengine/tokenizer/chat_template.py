"""A checkpoint's chat template, rendered in Jinja's sandbox."""

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from cupyengine.errors import InputError, shorten, unknown
from cupyengine.io.json_file import read_json

Message = Mapping[str, Any]

_ROLES = ("assistant", "developer", "system", "tool", "user")


class ChatTemplate:
    """Read on first use, so that a model without one still completes text."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def render(self, messages: Sequence[Message], **variables: Any) -> str:
        """The prompt that asks for the assistant's next turn. It already has its special tokens."""
        if isinstance(messages, str | Mapping) or not isinstance(messages, Sequence) or not messages:
            raise InputError(
                f"a conversation must be a list of one or more messages, not {shorten(messages)}"
            )
        given = {"add_generation_prompt": True, **variables, "messages": list(map(_as_text, messages))}
        try:
            return str(self._template.render(given))
        except InputError:
            raise
        except Exception as error:  # a template can fail in any way that Python can
            raise InputError(f"the chat template of {self._folder} failed: {error}") from None

    @functools.cached_property
    def _template(self) -> Any:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        settings = read_json(self._folder / "special_tokens_map.json")
        settings |= read_json(self._folder / "tokenizer_config.json")
        file = self._folder / "chat_template.jinja"
        source = file.read_text(encoding="utf-8") if file.exists() else settings.get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        if not source:
            raise InputError(f"the model in {self._folder} has no chat template; give it plain prompts")

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _generation_tag()]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, dict | str)
        }
        functions = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        return environment.from_string(source, globals=tokens | functions)


def _generation_tag() -> Any:
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""
    from jinja2.ext import Extension

    class Generation(Extension):
        tags = {"generation"}

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    return Generation


def _refuse(reason: str) -> NoReturn:
    raise InputError(f"the chat template refuses this conversation: {reason}")


def _as_text(message: Any) -> dict[str, Any]:
    """A message whose content is one string. It may have come as a list of text parts."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise InputError(f"a message needs a `role` and a `content`, but got {shorten(message)}")
    content = message.get("content")
    if isinstance(content, list):
        for part in content:
            if (
                not isinstance(part, Mapping)
                or part.get("type") != "text"
                or not isinstance(part.get("text"), str)
            ):
                raise InputError(f"a message's content parts must be of type text, but got {shorten(part)}")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"a message's content must be text, not {shorten(content)}")
    return {**message, "role": _role(message["role"]), "content": content}


def _role(written: str) -> str:
    """Most templates print whatever they are given, and a model has never seen `User`."""
    if (usual := written.strip().lower()) in _ROLES:
        return usual
    if not (written.isascii() and written.isidentifier()):  # a model may have roles of its own
        raise InputError(unknown("role", written[:60], _ROLES))
    return written
