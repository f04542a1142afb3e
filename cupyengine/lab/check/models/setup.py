"""The engine that `--model` and `--set` describe, with the variant under test in it."""

import random
from pathlib import Path
from typing import Any

from cupyengine.config.options import Options
from cupyengine.device import Device
from cupyengine.engine.build import check_names
from cupyengine.errors import InputError, OptionError
from cupyengine.lab.check.messages import PluginCheck
from cupyengine.lab.evaluate.texts import Encoder, read_prose
from cupyengine.models.families import family_of
from cupyengine.models.loading.folder import find_model
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.ops.attention import Attention
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import KINDS
from cupyengine.runs.run_config import RunConfig, run_from
from cupyengine.tokenizer.tokenizer import load_tokenizer
from cupyengine.variant import Limits, ceil_div

GENERATED = 8
"""Tokens that each sequence generates after the text."""

_TEXT = {"text": str(Path(__file__).with_name("passage.txt")), "tokens": 256}
_SIZES = {"max_num_seqs": 8, "max_num_batched_tokens": 96}  # so that the text takes several steps
_NOT_SET = {
    "model": "--model",
    "device": "--device",
    "compiler": "--compiler",
    "plugins": "the files to check",
}


class ModelSetup:
    """Owns the text, as the model's tokens. Building it finds what is wrong with the model or the keys."""

    def __init__(self, job: PluginCheck) -> None:
        self._job = job
        run = self._run({})
        assert run.eval and run.eval.text
        if not run.model:
            raise InputError("--model needs a folder or a hub name")
        text, self.prefill = read_prose(Path(run.eval.text)), run.eval.prefill
        folder = find_model(run.model, weights=run.load_format != "dummy", revision=run.revision)
        config = ModelConfig(folder)
        longest = run.max_model_len or family_of(config).longest(config)[0]
        count = max(min(run.eval.tokens or longest, longest - GENERATED), 1)
        self.is_text = load_tokenizer(folder) is not None
        """Otherwise the model has no tokenizer, and the tokens are random."""
        if self.is_text:
            self.tokens = Encoder.of(run).first(text, count)
        else:
            self.tokens = random.Random(0).choices(range(config.size("vocab_size")), k=count)
        self._length = min(len(self.tokens) + GENERATED, longest)

    def options(self, variant: type[Any], registry: Registry, device: Device) -> Options:
        """In a dtype that the variant takes, and with a cache no larger than the text needs."""
        name, default = variant.name, device.capabilities.default_dtype
        wanted = {"decode": name, "prefill": "auto"} if getattr(variant, "decode_only", False) else name
        dtype = default if default in getattr(variant, "dtypes", [default]) else variant.dtypes[-1]
        values = {"dtype": dtype.name, str(KINDS[variant.kind].key): wanted}
        if name == "kernel" and variant.kind in ("norm", "activation"):
            values["linear"] = "library"  # the other products fold these two in, and would never call them
        options = self._run(values).options()
        try:
            check_names(registry, options)
        except OptionError as error:
            raise InputError(f"--set: {error}") from None
        blocks = ceil_div(self._length, options.block_size or Limits().block_size)
        options.num_blocks = options.num_blocks or 3 * blocks + 2  # for three sequences that share nothing
        options.max_model_len = options.max_model_len or self._length
        return options

    def _run(self, values: dict[str, Any]) -> RunConfig:
        job = self._job
        for key in (text.partition("=")[0].strip() for text in job.sets):
            top = key.partition(".")[0]
            if top in _NOT_SET:
                raise InputError(f"--set {key}: `check` takes this from {_NOT_SET[top]}")
            if top in RunConfig.model_fields.keys() - {*Options.model_fields, "eval"}:
                raise InputError(f"--set {key}: `check` takes only engine options, and keys under `eval`")
        given = {"model": job.model, "device": job.device, "compiler": job.compiler}
        run = run_from({**given, "eval": _TEXT, **_SIZES, **values}, job.sets)
        if not (run.eval and run.eval.text) or run.eval.needle:
            raise InputError("--set eval: `check` needs a text")
        return run


def substituting(registry: Registry, variant: type[Any], **members: object) -> Registry:
    """
    A registry in which a subclass with these members takes the variant's place. RoPE is never fused into
    attention there, so that every call of either is made.
    """

    def change(each: type[Any]) -> type[Any]:
        own = members if each is variant else {}
        if issubclass(each, Attention):
            own = own | {"fuse_rope": Attention.fuse_rope}
        return type(each.__name__, (each,), {"__module__": each.__module__, **own}) if own else each

    return registry.derive(change)
