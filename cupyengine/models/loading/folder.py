"""Finds a model's files: in a folder, in the hub's local cache, or on the hub."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from cupyengine.errors import InputError
from cupyengine.io.json_file import read_json
from cupyengine.paths import user_path

WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"

_USUAL_FILES = ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]
_SMALL_FILES = [
    *_USUAL_FILES,
    WEIGHTS_INDEX,
    *("added_tokens.json", "special_tokens_map.json", "chat_template.jinja"),
]
_ASK_TIMEOUT_S = 10
_LOG = logging.getLogger("cupyengine")
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def find_model(model: str, *, weights: bool, revision: str | None = None) -> Path:
    """The folder of `model`. With `weights`, a hub model's weights are there too."""
    folder = user_path(model)
    if folder.is_dir():
        if revision:
            _LOG.warning("The revision %r is not used: the model is a folder.", revision)
        return folder
    if folder.exists() or not _HUB_NAME.fullmatch(model):
        raise InputError(f"model {model!r} is neither a folder nor a hub name such as owner/model")
    return _from_hub(model, revision, weights)


def weight_files(folder: Path) -> list[str]:
    """The names of the safetensors files that make up the checkpoint."""
    index = folder / WEIGHTS_INDEX
    if (folder / WEIGHTS).exists() or not index.exists():
        return [WEIGHTS]
    weight_map = read_json(index).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise InputError(f"{index} has no weight_map")
    names = sorted({str(name) for name in weight_map.values()})
    for name in names:
        if Path(name).is_absolute() or ".." in Path(name).parts or not name.endswith(".safetensors"):
            raise InputError(f"{index} names {name!r}, which is not a safetensors file in the model's folder")
    return names


def _from_hub(name: str, revision: str | None, weights: bool) -> Path:
    """A model that is all in the cache needs no network. What it lacks comes from the same commit."""
    import huggingface_hub as hub  # it imports each function when that is first used

    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision)
        if not isinstance(config, str):  # this file settles the commit: a mirror's listing may name another
            url = hub.hf_hub_url(name, "config.json", revision=revision)
            hub.get_hf_file_metadata(url, timeout=_ASK_TIMEOUT_S)  # fails at once; a download retries
            config = hub.hf_hub_download(name, "config.json", revision=revision)
        _complete(name, folder := Path(config).parent)
        if weights and not all((folder / file).exists() for file in weight_files(folder)):
            hub.snapshot_download(name, revision=folder.name, allow_patterns=weight_files(folder))
    except InputError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        raise InputError(_explain(name, revision, error)) from None
    return folder


def _complete(name: str, folder: Path) -> None:
    """
    Fetches the small files that a snapshot lacks: loading a model elsewhere, too, leaves it with no
    tokenizer. Those that the hub lacks too are marked in the cache's `.no_exist`, so it is asked once.
    """
    import huggingface_hub as hub

    commit = folder.name
    absent = folder.parents[1] / ".no_exist" / commit
    unsure = [file for file in _SMALL_FILES if not ((folder / file).exists() or (absent / file).exists())]
    if not unsure:
        return
    try:
        # Unlike `list_repo_files`, this does not retry, so a machine with no network is not kept waiting.
        siblings = hub.model_info(name, revision=commit, timeout=_ASK_TIMEOUT_S).siblings
    except Exception as error:  # offline, most likely, and what is there may well be all
        if usual := [file for file in unsure if file in _USUAL_FILES]:
            cause = _explain(name, commit, error)
            _LOG.warning("Going on without %s, which the cache lacks: %s", ", ".join(usual), cause)
        return
    listed = {file.rfilename for file in siblings or ()}
    if wanted := [file for file in unsure if file in listed]:
        hub.snapshot_download(name, revision=commit, allow_patterns=wanted)
    with suppress(OSError):  # the cache may be read-only
        absent.mkdir(parents=True, exist_ok=True)
        for file in set(unsure).difference(listed):
            (absent / file).touch()


def _explain(name: str, revision: str | None, error: BaseException) -> str:
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

    for cause in (error, error.__cause__):
        if isinstance(cause, GatedRepoError):
            return f"model {name!r} is a gated repo: accept its terms on its page on the hub, and {_LOG_IN}"
        if isinstance(cause, RepositoryNotFoundError):
            return (
                f"model {name!r} is not a folder, and the hub does not show it; if it is private, {_LOG_IN}"
            )
        if isinstance(cause, RevisionNotFoundError):
            return f"model {name!r} has no revision {revision!r} on the hub"
    first_line = str(error).strip().partition("\n")[0]
    return f"model {name!r} is not a folder, and the hub did not supply it: {first_line}"
