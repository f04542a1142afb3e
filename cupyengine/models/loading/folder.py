"""Finds a model's files: in a folder, in the hub's local cache, or on the hub."""

import re
from pathlib import Path

from cupyengine.errors import InputError
from cupyengine.io.json_file import read_json
from cupyengine.paths import user_path

WEIGHTS = "model.safetensors"
WEIGHTS_INDEX = "model.safetensors.index.json"

_SMALL_FILES = [
    *("config.json", "generation_config.json", WEIGHTS_INDEX),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
]
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def find_model(model: str, *, weights: bool) -> Path:
    """The folder of `model`. With `weights`, a hub model's weights are there too."""
    folder = user_path(model)
    if folder.is_dir():
        return folder
    if folder.exists() or not _HUB_NAME.fullmatch(model):
        raise InputError(f"model {model!r} is neither a folder nor a hub name such as owner/model")
    return _from_hub(model, weights)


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


def _from_hub(name: str, weights: bool) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        # A model that is all here needs no network. Weights come last, so they vouch for the rest.
        if isinstance(config := try_to_load_from_cache(name, "config.json"), str):
            folder = Path(config).parent
            if not weights or all((folder / file).exists() for file in weight_files(folder)):
                return folder
        folder = Path(snapshot_download(name, allow_patterns=_SMALL_FILES))
        if weights:
            folder = Path(snapshot_download(name, allow_patterns=weight_files(folder)))
    except InputError:
        raise
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"model {name!r} is not a folder, and the hub did not supply it: {cause}") from None
    return folder
