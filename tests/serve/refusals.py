"""Requests that must be refused: the route, the body, the status, and words from the message."""

from cupyengine.serve.http.guards import MAX_BODY_BYTES

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}]}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}

REFUSALS = {
    "empty body": (TEXT, b"", 400, "not JSON"),
    "cut JSON": (TEXT, b'{"prompt": "a', 400, "not JSON"),
    "not UTF-8": (TEXT, b'{"prompt": "\xff"}', 400, "not JSON"),
    "not an object": (CHAT, b"[1]", 400, "JSON object"),
    "deep": (TEXT, b"[" * 200_000, 400, "nested too deeply"),
    "oversized": (TEXT, b" " * (MAX_BODY_BYTES + 1), 413, "4,194,304 bytes"),
    "no prompt": (TEXT, {}, 400, "prompt: this key is required"),
    "empty prompt": (TEXT, {"prompt": []}, 400, "prompt is empty"),
    "mixed prompt": (TEXT, {"prompt": [1, "a"]}, 400, "prompt: must be text"),
    "long prompt": (TEXT, {"prompt": [7] * 512, "stream": True}, 400, "max_model_len 512"),
    "one bad prompt": (TEXT, {"prompt": [[7], [301]]}, 400, "prompt 1: the prompt has the token id 301"),
    "surrogate": (TEXT, {"prompt": "a\ud800"}, 400, "lone surrogate"),
    "NaN": (TEXT, b'{"prompt": "a", "temperature": NaN}', 400, "temperature: must be a finite number"),
    "no tokens": (TEXT, {"prompt": "a", "max_tokens": 0}, 400, "max_tokens: must be"),
    "huge echo": (
        TEXT,
        {"prompt": [7] * 400, "echo": True, "logprobs": 128, "n": 128},
        400,
        "limit is 4,194,304",
    ),
    "priority": (TEXT, {"prompt": "a", "priority": 1}, 400, "use `scheduling: priority`"),
    "own template": (CHAT, HELLO | {"chat_template": "{{ 1 }}"}, 400, "chat_template: this is not supported"),
    "large n": (TEXT, {"prompt": "a", "n": 129}, 400, "the limit is 128"),
    "many choices": (TEXT, {"prompt": ["a"] * 65, "n": 2}, 400, "is 130; the limit is 128"),
    "misspelt": (TEXT, {"prompt": "a", "temprature": 0}, 400, "did you mean 'temperature'"),
    "other model": (TEXT, {"prompt": "a", "model": "gpt"}, 404, "'gpt' is not served here; 'llama' is"),
    "stream options": (TEXT, {"prompt": "a", "stream_options": 1}, 400, "stream_options"),
    "no messages": (CHAT, {"messages": []}, 400, "one or more messages"),
    "image": (CHAT, {"messages": [{"role": "user", "content": [IMAGE]}]}, 400, "must be of type text"),
    "top_logprobs alone": (CHAT, HELLO | {"top_logprobs": 2}, 400, "needs `logprobs: true`"),
    "template variable": (CHAT, HELLO | {"chat_template_kwargs": {"messages": 1}}, 400, "cannot be set"),
    "no such route": ("/v1/embeddings", {}, 404, "POST /v1/embeddings"),
    "wrong method": (TEXT, None, 405, "GET /v1/completions"),
}
