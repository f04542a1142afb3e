"""Puts a conversation, as clients send it, into the form that chat templates are written for."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from cupyengine.errors import InputError, shorten, unknown

Message = Mapping[str, Any]

_ROLES = ("assistant", "developer", "system", "tool", "user")
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
"""For each type of content part, the key that holds its text."""
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def is_batch(messages: Any) -> bool:
    """Whether this is a list of conversations, and not one."""
    return bool(isinstance(messages, list | tuple) and messages and isinstance(messages[0], list | tuple))


def conversations(messages: Any) -> Sequence[Any]:
    return list(messages) if is_batch(messages) else [messages]


def read_conversation(messages: Any) -> list[dict[str, Any]]:
    """Each message gets a known role and one string of content, and loses the keys that are null."""
    if isinstance(messages, str | Mapping) or not isinstance(messages, Sequence) or not messages:
        raise InputError(f"a conversation must be a list of one or more messages, not {shorten(messages)}")
    return [_read_message(_plain(message)) for message in messages]


def developer_as_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Many templates take one system message, at the start, so they are merged there as vLLM does it."""
    if not any(message["role"] == "developer" for message in messages):
        return messages
    system = [message for message in messages if message["role"] in ("developer", "system")]
    merged = system[0] | {"role": "system", "content": "\n\n".join(each["content"] for each in system)}
    return [merged, *(message for message in messages if message["role"] not in ("developer", "system"))]


def _plain(value: Any) -> Any:
    """The `openai` client's own objects are often put back into the history as they came."""
    return value.model_dump() if hasattr(value, "model_dump") else value


def _read_message(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping) or not isinstance(given.get("role"), str):
        raise InputError(f"a message needs a `role` and a `content`, but got {shorten(given)}")
    # A template asks `'tool_calls' in message`, and takes a null or an empty list for a call.
    message = {key: value for key, value in given.items() if value is not None and value != []}
    message["role"] = _role(given["role"])
    if unsupported := [key for key in ("audio", "function_call") if key in message]:
        raise InputError(f"a message's `{unsupported[0]}` is not supported")
    if "tool_calls" in message:
        message["tool_calls"] = _tool_calls(message["tool_calls"])
    if reasoning := next((message[key] for key in _REASONING_KEYS if key in message), None):
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}

    content = given.get("content")
    if content is None and message["role"] == "assistant" and given.keys() & {"content", "tool_calls"}:
        content = message.get("refusal", "")
    if isinstance(content, list):
        content = "\n".join(map(_part_text, content))
    if not isinstance(content, str):
        raise InputError(f"a message's content must be text, not {shorten(content)}")
    return message | {"content": content}


def _part_text(part: Any) -> str:
    text = part.get(_TEXT_KEYS.get(str(part.get("type")))) if isinstance(part, Mapping) else part
    if not isinstance(text, str):
        raise InputError(f"a message's content parts must be of type text, but got {shorten(part)}")
    return text


def _tool_calls(calls: Any) -> list[dict[str, Any]]:
    """OpenAI's API has a call's arguments as JSON text, and templates expect the object."""
    read = []
    for call in map(_plain, calls if isinstance(calls, list | tuple) else [None]):
        if not isinstance(call, Mapping):
            raise InputError(f"`tool_calls` must be a list of objects, not {shorten(calls)}")
        if isinstance(function := call.get("function"), Mapping):
            arguments = function.get("arguments") or {}
            try:
                arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            except ValueError:
                raise InputError(f"a tool call's arguments are not JSON: {shorten(arguments)}") from None
            call = {**call, "function": {**function, "arguments": arguments}}
        read.append(dict(call))
    return read


def _role(written: str) -> str:
    """Most templates print whatever they are given, and a model has never seen `User`."""
    if (usual := written.strip().lower()) in _ROLES:
        return usual
    if not (written.isascii() and written.isidentifier()):  # a model may have roles of its own
        raise InputError(unknown("role", written[:60], _ROLES))
    return written
