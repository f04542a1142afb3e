"""A file that holds one JSON object, such as a checkpoint's config."""

import json
from pathlib import Path
from typing import Any

from cupyengine.errors import InputError


def read_json(path: Path, *, required: bool = False) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        if required:
            raise InputError(f"{path} is missing") from None
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object")
    return content
