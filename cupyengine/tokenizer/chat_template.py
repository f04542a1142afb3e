"""A checkpoint's chat template, rendered in Jinja's sandbox."""

import functools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from cupyengine.errors import InputError, shorten
from cupyengine.io.text import read_text
from cupyengine.paths import user_path
from cupyengine.tokenizer.messages import Message, developer_as_system, read_conversation
from cupyengine.tokenizer.settings import TokenizerSettings

_MARK = re.compile(r"@@\d+[.:]@@")
_CUT = "@@0!@@"  # where the final message ends, if the model is to continue it


def is_template_text(given: str) -> bool:
    """A `chat_template` is the template itself, or else the name of its file."""
    return "{" in given


class ChatTemplate:
    """Owns one template. It is read on first use, so a model without one still completes text."""

    def __init__(self, folder: Path, given: str | None = None) -> None:
        """`given` takes the place of the checkpoint's."""
        self._folder = folder
        self._given = given if given is None or is_template_text(given) else read_text(user_path(given))
        self._name = f"the chat template of {folder}" if given is None else "the given chat_template"
        self._warned = False

    @functools.cached_property
    def source(self) -> str | None:
        return self._settings.chat_template() if self._given is None else self._given

    def replaced_by(self, given: str | None) -> "ChatTemplate":
        """Another template for the same model, if one is given."""
        return self if given is None else ChatTemplate(self._folder, given)

    def render(self, messages: Sequence[Message], variables: Mapping[str, Any] | None = None) -> str:
        """
        The prompt that asks for the assistant's next turn, with its special tokens. `variables` go to the
        template. As in transformers, `continue_final_message` ends the prompt inside the last message.
        """
        conversation = read_conversation(messages)
        variables = {"add_generation_prompt": True, "tools": None, "documents": None, **(variables or {})}
        if continuing := variables.pop("continue_final_message", False):
            if variables["add_generation_prompt"]:
                raise InputError("continue_final_message needs add_generation_prompt to be false")
            conversation[-1]["content"] += _CUT + " "
        try:
            if not self.source:
                raise InputError(
                    f"the model in {self._folder} has no chat template; give chat_template, or plain prompts"
                )
            if not re.search("""["']developer["']""", self.source):
                conversation = developer_as_system(conversation)
            prompt = str(self._template.render(variables | {"messages": conversation}))
        except InputError:
            raise
        except Exception as error:  # a template can fail in any way that Python can
            raise InputError(f"{self._name} failed: {error}") from None
        self._require_every_message(conversation, variables)
        return _cut(prompt) if continuing else prompt

    def _require_every_message(self, conversation: list[dict[str, Any]], variables: dict[str, Any]) -> None:
        """
        Templates skip what they have no branch for, and they also trim and rewrite what they keep. So the
        conversation is rendered again with a mark in place of each text and tool, and the marks are counted.
        """
        marked = [_marked(place, message) for place, message in enumerate(conversation)]
        try:
            found = set(_MARK.findall(self._template.render(variables | {"messages": marked})))
        except Exception:  # it insists on some form of content, so marks can tell nothing
            return
        for place, message in enumerate(conversation):
            no_calls = "tool_calls" in message and f"@@{place}:@@" not in found
            if not no_calls and (not message["content"] or f"@@{place}.@@" in found):
                continue
            what = "the tool calls of the" if no_calls else "the"
            problem = (
                f"{self._name} leaves out {what} {message['role']} message {shorten(message['content'])}"
            )
            # It may mean to: if it never looks at a role, or shows a message's calls in place of its text.
            if "role" in (self.source or "") and (no_calls or "tool_calls" not in message):
                raise InputError(f"{problem}; change or remove that message, or give another chat_template")
            if not self._warned:
                self._warned = True
                logging.getLogger("cupyengine").warning("Note that %s.", problem)

    @functools.cached_property
    def _settings(self) -> TokenizerSettings:
        return TokenizerSettings(self._folder)

    @functools.cached_property
    def _template(self) -> Any:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _generation_tag()]
        )
        environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
        functions = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        return environment.from_string(self.source or "", globals=self._settings.named_tokens | functions)


def _marked(place: int, message: dict[str, Any]) -> dict[str, Any]:
    marked = message | {"content": message["content"] and f"@@{place}.@@"}
    if "tool_calls" in message:
        name = {"name": f"@@{place}:@@"}
        marked["tool_calls"] = [
            call
            | name
            | ({"function": call["function"] | name} if isinstance(call.get("function"), dict) else {})
            for call in message["tool_calls"]
        ]
    return marked


def _cut(prompt: str) -> str:
    """A template that trims the space after the cut would have trimmed the message's own."""
    before, cut, after = prompt.rpartition(_CUT)
    if not cut:
        raise InputError("continue_final_message is set, but the chat template leaves that message out")
    return before if after.startswith(" ") else before.rstrip()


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
