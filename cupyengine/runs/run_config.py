"""A config file as the commands see it: the engine's options, the work to do, `--set` and `matrix`."""

import itertools
import logging
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PlainValidator, PrivateAttr

from cupyengine.config.options import Options
from cupyengine.config.sampling_params import SamplingParams
from cupyengine.config.schema import Count
from cupyengine.errors import InputError, KeyPath, OptionError, shorten
from cupyengine.io.yaml_file import Document, load_yaml, parse_value
from cupyengine.paths import CONFIGS_DIR, SUITES_DIR, find_yaml, user_path, yaml_files
from cupyengine.registry.discovery import Registry
from cupyengine.runs.eval_config import EvalConfig
from cupyengine.runs.prompts import SUFFIXES, is_prompt, read_prompts
from cupyengine.tokenizer.chat_template import is_template_text

MAX_RUNS = 1000
MAX_REPLICAS = 1024

Origins = dict[KeyPath, str]
"""Where each value came from that is not at its own place in the file."""

_PATH_KEYS = ("plugins", "workload.trace", "eval.text")


def _prompts(value: Any) -> Any:
    if isinstance(value, str) and value.lower().endswith(SUFFIXES):
        return value
    if not isinstance(value, list) or not value:
        raise ValueError(f"must be a list of prompts, or a {', '.join(SUFFIXES)} file, not {shorten(value)}")
    for index, prompt in enumerate(value):
        if not is_prompt(prompt):
            raise OptionError((index,), f"YAML reads this prompt as {shorten(prompt)}; put it in quotes")
    return value


def _ray_address(value: Any) -> Any:
    found = re.fullmatch(r"auto|(?:[\w.-]+|\[[\w:.]+\]):(\d{1,5})", value) if isinstance(value, str) else None
    if value is not None and not (found and 0 < int(found[1] or 1) < 2**16):
        raise ValueError(f"must be the HOST:PORT of a Ray cluster's head, or auto, not {shorten(value)}")
    return value


class RunConfig(Options):
    """One run. `matrix` has been expanded by now, and `axes` holds this run's values."""

    sampling: SamplingParams = Field(default_factory=SamplingParams)
    prompts: Annotated[Any, PlainValidator(_prompts)] = None
    workload: dict[str, Any] | None = None
    eval: EvalConfig | None = None
    replicas: Annotated[Count, Field(le=MAX_REPLICAS)] = 1
    ray_address: Annotated[str | None, PlainValidator(_ray_address)] = None
    matrix: None = None

    nested = Options.nested | dict.fromkeys(SamplingParams.model_fields.keys() - {"seed"}, "sampling")

    _document: Document = PrivateAttr(default_factory=lambda: Document("config", None, None))
    _folder: Path = PrivateAttr(default_factory=Path)
    _origins: Origins = PrivateAttr(default_factory=dict)
    _axes: dict[str, Any] = PrivateAttr(default_factory=dict)
    _registries: dict[tuple[str, ...], Registry] = PrivateAttr(default_factory=dict)

    @property
    def axes(self) -> dict[str, Any]:
        return self._axes

    @property
    def uses_ray(self) -> bool:
        return self.replicas > 1 or self.ray_address is not None

    @property
    def registry(self) -> Registry:
        """A config's runs share theirs, so that a plugin's file is run once."""
        if (plugins := tuple(self.plugins)) not in self._registries:
            self._registries[plugins] = Registry(plugins)
        return self._registries[plugins]

    def options(self) -> Options:
        """The engine's share of the keys."""
        return Options(**{key: getattr(self, key) for key in Options.model_fields})

    def resolve(self, path: str | Path) -> Path:
        """Paths in a config are relative to the config."""
        return self._folder / user_path(path)

    def inputs(self) -> list[Path]:
        """The config, and the files that it names."""
        template = None if is_template_text(self.chat_template or "") else self.chat_template
        named = (template, self.prompts, (self.workload or {}).get("trace"), self.eval and self.eval.text)
        files = [self.resolve(name) for name in named if isinstance(name, str)]
        return [Path(self._document.source), *map(Path, self.plugins), *files]

    def work(self) -> dict[str, Any]:
        """What the stats record beside the engine's options, so that every key of a `matrix` is there."""
        prompts = self.prompts if isinstance(self.prompts, str) else None
        given = {"sampling": self.sampling.model_dump(exclude_unset=True), "prompts": prompts}
        return {key: value for key, value in (given | {"workload": self.workload}).items() if value}

    def prompt_list(self) -> list[Any]:
        return (
            read_prompts(self.resolve(self.prompts)) if isinstance(self.prompts, str) else list(self.prompts)
        )

    def error(self, path: KeyPath, problem: object) -> InputError:
        """Names the line, or the `--set`, that the value at `path` came from."""
        return _located(self._document, self._origins, path, problem)


def load_runs(config: str | Path, sets: Sequence[str] = ()) -> list[RunConfig]:
    """One validated run for each combination in `matrix`. `sets` are KEY=VALUE, and override the file."""
    bundled = {name: file for name, file in yaml_files(CONFIGS_DIR).items() if file.parent != SUITES_DIR}
    path = find_yaml("config", config, bundled)
    document = load_yaml(path)
    base = document.mapping()
    _note_comments(document)
    overrides = dict(map(_parse_set, sets))
    typed = set(overrides)
    matrix = _matrix(document, overrides.pop("matrix", base.pop("matrix", None)), overrides)

    origins: Origins = {tuple(key.split(".")): document.where("matrix", key) for key in matrix}
    origins |= {tuple(key.split(".")): "--set matrix" for key in matrix if "matrix" in typed}
    origins |= {tuple(key.removeprefix("matrix.").split(".")): f"--set {key}" for key in sorted(typed)}
    runs: list[RunConfig] = []
    for combination in itertools.product(*matrix.values()):
        axes = dict(zip(matrix, combination, strict=True))
        try:
            run = RunConfig(**_overridden(base, axes | overrides))
        except OptionError as error:
            raise _located(document, origins, error.path, error) from None
        run._document, run._folder, run._origins, run._axes = document, path.parent, origins, axes
        run._registries = (runs or [run])[0]._registries
        if run.prompts is not None and run.workload is not None:
            raise run.error(("workload",), "give either `prompts` or `workload`, not both")
        run.plugins = [str(run.resolve(plugin)) for plugin in run.plugins]
        if run.chat_template and not is_template_text(run.chat_template):
            run.chat_template = str(run.resolve(run.chat_template).absolute())
        if run.model and ("model" not in overrides) and _is_folder(run, run.model):
            run.model = str(run.resolve(run.model).absolute())
        if run.eval and run.eval.exact_model and _is_folder(run, run.eval.exact_model):
            run.eval.exact_model = str(run.resolve(run.eval.exact_model).absolute())
        runs.append(run)
    return runs


def _note_comments(document: Document) -> None:
    for path, comment in document.cut_short():
        if {"prompts", "stop", "sampling.stop"}.intersection(map(str, path)):
            logging.getLogger("cupyengine").warning(
                "%s: YAML reads %s as a comment; if it is part of the text, put the whole text in quotes.",
                *(document.where(*path), shorten(comment)),
            )


def run_from(values: dict[str, Any], sets: Sequence[str]) -> RunConfig:
    """A run that has no file. The keys of `values` may have dots, and `sets` override them."""
    try:
        return RunConfig(**_overridden(_overridden({}, values), dict(map(_parse_set, sets))))
    except OptionError as error:
        raise InputError(f"--set {error}") from None


def _overridden(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    for key, value in sorted(overrides.items(), key=lambda item: item[0].count(".")):
        values = _with(values, key.split("."), value)
    return values


def _is_folder(run: RunConfig, model: str) -> bool:
    return model.startswith((".", "~")) or run.resolve(model).is_dir()


def _parse_set(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    key = key.strip()
    if not equals or not all(key.split(".")):
        raise InputError(f"--set takes KEY=VALUE, as in sampling.max_tokens=64, not {text!r}")
    data = parse_value(value, f"--set {key}")
    if key == "sampling.stop" and data == value.strip(" ") and not text.partition("=")[0].endswith(" "):
        data = value  # the spaces around a stop string are part of it
    return key, _from_here(key, data)


def _from_here(key: str, data: Any) -> Any:
    """A path that is typed at the prompt is relative to the current folder."""
    if isinstance(data, dict):
        return {name: _from_here(f"{key}.{name}", value) for name, value in data.items()}
    if isinstance(data, list) and (key == "plugins" or key.startswith("matrix.")):
        return [_from_here(key.removeprefix("matrix."), item) for item in data]
    return str(user_path(data).absolute()) if isinstance(data, str) and _names_file(key, data) else data


def _names_file(key: str, value: str) -> bool:
    if key == "prompts":
        return value.lower().endswith(SUFFIXES)
    return not is_template_text(value) if key == "chat_template" else key in _PATH_KEYS


def _matrix(document: Document, matrix: Any, overrides: dict[str, Any]) -> dict[str, list[Any]]:
    """`--set matrix.KEY=[...]` adds an axis, and `--set KEY=...` takes the place of one."""
    if not isinstance(matrix, dict | None):
        raise document.error(("matrix",), "matrix must map each key to a list of its values")
    axes = {str(key): values for key, values in (matrix or {}).items() if key not in overrides}
    for key in [key for key in overrides if key.startswith("matrix.")]:
        axes[key.removeprefix("matrix.")] = overrides.pop(key)
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            raise document.error(
                ("matrix", key), f"matrix.{key} must be a list of values, not {shorten(values)}"
            )
    if (count := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise document.error(("matrix",), f"the matrix has {count:,} combinations; the limit is {MAX_RUNS:,}")
    return axes


def _with(values: Any, keys: list[str], value: Any) -> dict[str, Any]:
    """A copy with one nested key set. A bare variant name becomes `{name: ...}` on the way."""
    values = {"name": values} if isinstance(values, str) else values if isinstance(values, dict) else {}
    return {**values, keys[0]: _with(values.get(keys[0]), keys[1:], value) if keys[1:] else value}


def _located(document: Document, origins: Origins, path: KeyPath, problem: object) -> InputError:
    for key, origin in reversed(origins.items()):
        if path and (path[: len(key)] == key or key[: len(path)] == path):
            return InputError(f"{origin}: {problem}")
    return document.error(path, problem)
