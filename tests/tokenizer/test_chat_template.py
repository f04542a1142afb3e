"""What a template is given, and that it drops no message."""

import pytest
from openai.types.chat import ChatCompletionMessage

from cupyengine.errors import InputError
from cupyengine.tokenizer.chat_template import ChatTemplate
from tests.toy import write_files

THREE_ROLES = (
    "{% for m in messages if m.role in ('system', 'user', 'assistant') %}"
    "[{{ m.role }}]{{ m.content | trim }};{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)
WITH_CALLS = (
    "{% for m in messages %}[{{ m.role }}]{% if 'tool_calls' in m %}{% for call in m.tool_calls %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}"
    "{% else %}{{ m.content }}{% endif %}{% endfor %}"
)
CALL = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"é": 1}'}}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


HI = say("user", "hi")


@pytest.fixture
def render(tmp_path):
    def render(template, *messages, files=None, **variables):
        folder = write_files(tmp_path, {"chat_template": template}, **files or {})
        return ChatTemplate(folder).render(messages, variables)

    return render


def test_developer_becomes_system_only_where_the_template_lacks_it(render):
    assert render(THREE_ROLES, say("developer", "a"), HI) == "[system]a;[user]hi;[assistant]"
    assert (
        render(THREE_ROLES, say("system", "a"), HI, say("developer", "b"))
        == "[system]a\n\nb;[user]hi;[assistant]"
    )
    assert (
        render(THREE_ROLES.replace("system", "developer"), say("developer", "a"))
        == "[developer]a;[assistant]"
    )


@pytest.mark.parametrize(
    ("message", "named"),
    [
        (say("tool", "hi"), "the tool message 'hi'"),  # though that text is in the prompt
        (say("critic", "no"), "the critic message 'no'"),
        (say("assistant", None, tool_calls=[CALL]), "the tool calls of the assistant message"),
    ],
)
def test_a_message_that_the_template_has_no_place_for_is_refused(render, message, named):
    with pytest.raises(InputError, match=f"leaves out {named}"):
        render(THREE_ROLES, HI, message)


def test_a_template_may_rewrite_a_message(render):
    strips_thoughts = THREE_ROLES.replace("m.content | trim", "m.content.split('</think>')[-1] | upper")
    assert render(strips_thoughts, say("assistant", "<think>a</think>b")) == "[assistant]B;[assistant]"


def test_a_template_that_picks_messages_on_purpose_gets_a_notice(render, caplog):
    assert render("{{ messages[-1].content }}", say("user", "first"), HI) == "hi"
    assert render(WITH_CALLS, say("assistant", "wait", tool_calls=[CALL])) == '[assistant]add{"é": 1}'
    assert [text.partition("leaves out ")[2] for text in caplog.messages] == [
        "the user message 'first'.",
        "the assistant message 'wait'.",
    ]


@pytest.mark.parametrize("dumped", [False, True])
def test_history_as_the_openai_client_gives_it(render, dumped):
    replies = [
        ChatCompletionMessage(role="assistant", content="yo"),
        ChatCompletionMessage(role="assistant", content="ho", tool_calls=[]),
        ChatCompletionMessage(role="assistant", content=None, tool_calls=[CALL]),
        ChatCompletionMessage(role="assistant", content=None, refusal="no"),
    ]
    history = [reply.model_dump() if dumped else reply for reply in replies]
    result = say("tool", [{"type": "text", "text": "2"}], tool_call_id="1")
    assert (
        render(WITH_CALLS, *history, result)
        == '[assistant]yo[assistant]ho[assistant]add{"é": 1}[assistant]no[tool]2'
    )


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ({"role": "user", "text": "hi"}, "content must be text"),
        ({"role": "assistant", "text": "hi"}, "content must be text"),
        (say("user", None), "content must be text"),
        (say("assistant", None, function_call={"name": "f"}), "`function_call` is not supported"),
        (say("assistant", None, tool_calls="f"), "must be a list of objects"),
        (say("assistant", None, tool_calls=[{"function": {"arguments": "{"}}]), "arguments are not JSON"),
    ],
)
def test_a_message_that_cannot_be_read_is_refused(render, message, problem):
    with pytest.raises(InputError, match=problem):
        render(WITH_CALLS, message)


def test_the_template_gets_what_transformers_gives_it(render):
    assert render("{{ tools is none }} {{ documents is none }}", HI) == "True True"
    assert render("{{ messages[0].reasoning_content }}", say("assistant", "", reasoning="hm")) == "hm"
    assert render("{{ eos_token }}", HI, files={"special_tokens_map": {"eos_token": "<|end|>"}}) == "<|end|>"


def test_the_final_message_can_be_continued(render):
    begun, asked = (
        say("assistant", "It is "),
        {"continue_final_message": True, "add_generation_prompt": False},
    )
    assert render(WITH_CALLS, HI, begun, **asked) == "[user]hi[assistant]It is "
    assert render(THREE_ROLES, HI, begun, **asked) == "[user]hi;[assistant]It is"
    with pytest.raises(InputError, match="needs add_generation_prompt to be false"):
        render(THREE_ROLES, HI, begun, continue_final_message=True)
