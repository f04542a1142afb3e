"""Models by name, from a stand-in for the hub on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants, hf_hub_download
from huggingface_hub.hf_api import api

from cupyengine.errors import InputError
from cupyengine.models.loading.folder import find_model

COMMITS = {"main": "a" * 40, "step1": "b" * 40}
LISTED = {}  # where a listing names another commit than the files come from
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json", "weights.bin"]


class Hub(BaseHTTPRequestHandler):
    """It has `owner/open` and `owner/gated`. Each file holds its own name and commit."""

    def do_GET(self):
        self.server.asked.append(self.path)
        parts = urlsplit(self.path).path.removeprefix("/api/models").split("/")[2:]
        model, action, revision, file = [*parts, *["revision", "main", ""][len(parts) - 1 :]][:4]
        commit = COMMITS.get(revision, revision)
        if model not in ("open", "gated"):
            self.answer(401, error="RepoNotFound")
        elif commit not in COMMITS.values():
            self.answer(404, error="RevisionNotFound")
        elif action == "revision":
            commit = LISTED.get(revision, commit)
            self.answer(
                200, {"id": model, "sha": commit, "siblings": [{"rfilename": name} for name in FILES]}
            )
        elif action == "tree":
            sizes = {name: len(json.dumps([name, commit])) for name in FILES}
            self.answer(
                200, [{"type": "file", "path": name, "oid": "c" * 40, "size": sizes[name]} for name in FILES]
            )
        elif model == "gated":
            self.answer(401, error="GatedRepo")
        else:
            self.answer(200, [file, commit], commit=commit)

    do_HEAD = do_GET

    def answer(self, status, content=None, error="", commit=""):
        body = json.dumps(content or {}).encode()
        self.send_response(status)
        etag = hashlib.sha1(body).hexdigest()
        for header in {
            "Content-Length": len(body),
            "ETag": etag,
            "X-Error-Code": error,
            "X-Repo-Commit": commit,
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The list of the paths that it has been asked for."""
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked, url = [], f"http://127.0.0.1:{server.server_port}"
        settings = {"ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}
        settings |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": True, "HF_HUB_DISABLE_TELEMETRY": True}
        settings["HUGGINGFACE_CO_URL_TEMPLATE"] = url + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in settings.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(api, "endpoint", url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.asked
        server.shutdown()


def held(folder):
    return {file.name: json.loads(file.read_text())[1] for file in folder.iterdir()}


@pytest.mark.parametrize("revision", [None, "step1", COMMITS["step1"]])
def test_a_revision_is_fetched_once(hub, revision):
    find_model("owner/open", weights=False)
    folder = find_model("owner/open", weights=True, revision=revision)
    assert held(folder) == dict.fromkeys(FILES[:4], COMMITS["step1" if revision else "main"])
    hub.clear()
    assert find_model("owner/open", weights=True, revision=revision) == folder and not hub


def test_a_cache_with_no_tokenizer_is_completed_from_its_own_commit(hub, monkeypatch):
    for name in FILES[:2]:
        hf_hub_download("owner/open", name)
    cached = COMMITS["main"]
    monkeypatch.setitem(COMMITS, "old", cached)
    monkeypatch.setitem(COMMITS, "main", "d" * 40)
    assert held(find_model("owner/open", weights=True)) == dict.fromkeys(FILES[:4], cached)


def test_a_mirror_that_lists_a_commit_which_it_lacks_gives_the_one_that_it_has(hub, monkeypatch):
    monkeypatch.setitem(LISTED, "main", "e" * 40)
    assert held(find_model("owner/open", weights=True)) == dict.fromkeys(FILES[:4], COMMITS["main"])


def test_offline_such_a_cache_is_used_with_a_notice(hub, monkeypatch, caplog):
    hf_hub_download("owner/open", "config.json")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert list(held(find_model("owner/open", weights=False))) == ["config.json"]
    assert "without generation_config.json, tokenizer.json, tokenizer_config.json" in caplog.text


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("owner/gated", None, "is a gated repo: accept its terms .* log in with `hf auth login`"),
        ("owner/secret", None, "if it is private, log in"),
        ("owner/open", "step2", "has no revision 'step2'"),
    ],
)
def test_what_the_hub_refuses_is_explained(hub, name, revision, message):
    with pytest.raises(InputError, match=message):
        find_model(name, weights=True, revision=revision)
