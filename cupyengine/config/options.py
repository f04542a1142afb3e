"""The engine's options: the keywords of `LLM`, and the first group of keys in a config."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from cupyengine.config import speculation, vllm_keywords
from cupyengine.config.schema import AUTO_IS_NONE, Count, Integer, Number, Schema, word
from cupyengine.device.detect import MAX_CPU_THREADS, compiler_name, device_name
from cupyengine.errors import KeyPath, OptionError, shorten, unknown
from cupyengine.registry.choice import Wanted
from cupyengine.registry.kinds import KINDS, NESTED, SMALL_OPERATIONS


def _wanted(value: Any) -> Wanted:
    if isinstance(value, str) and value.lower() == "auto":
        return "auto"
    if isinstance(value, str) or (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
        return value
    raise ValueError(f"must be a variant's name, or a mapping with `name` and options, not {shorten(value)}")


def _small_operations(ops: dict[str, Wanted]) -> dict[str, Wanted]:
    for kind in ops:
        if kind not in SMALL_OPERATIONS:
            raise OptionError((kind,), unknown("operation", kind, SMALL_OPERATIONS), named=True)
    return ops


def _fp8_as_in_vllm(wanted: Wanted) -> Wanted:
    return "fp8" if wanted == "fp8_e4m3" else wanted


def _one_gpu(size: int) -> int:
    if size != 1:
        raise ValueError(f"only 1 is supported, not {size}; an engine runs on one GPU")
    return size


def _revision(value: Any) -> Any:
    if isinstance(value, int | float):  # 1.10 and 0123456 have lost digits by now
        raise ValueError(f"this reads as the number {value}; put it in quotes")
    return value


WantedVariant = Annotated[Any, PlainValidator(_wanted)]
_PathText = Annotated[
    str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value)
]
_DTYPE_SPELLINGS = {
    "bf16": "bfloat16",
    "half": "float16",
    "fp16": "float16",
    "float": "float32",
    "fp32": "float32",
}
DTypeName = Annotated[str, word("dtype", "auto", "bfloat16", "float16", "float32", **_DTYPE_SPELLINGS)]
LoadFormat = Annotated[str, word("load_format", "auto", "dummy", safetensors="auto")]
_VLLM_METHODS = {"awq_marlin": "awq", "gptq_marlin": "gptq", "compressed_tensors": "compressed-tensors"}
Quantization = Annotated[
    Annotated[str, word("quantization", "int8", "int4", "fp8", *_VLLM_METHODS.values(), **_VLLM_METHODS)]
    | None,
    BeforeValidator(lambda value: None if str(value).strip().lower() in ("none", "auto") else value),
]
BlockSize = Annotated[Count, Field(le=2**16)]
NumBlocks = Annotated[Count, Field(le=2**24)]
BatchSize = Annotated[Count, Field(le=2**14)]


class Options(Schema):
    """A size that is None stands for `auto`."""

    model: _PathText | None = None
    revision: Annotated[str | None, BeforeValidator(_revision)] = None
    generation_config: Annotated[str, word("generation_config", "auto", "vllm", model="auto")] = "auto"
    chat_template: _PathText | None = None
    """A template, or the name of its file, in place of the checkpoint's."""
    load_format: LoadFormat = "auto"
    device: Annotated[str, AfterValidator(device_name)] = "auto"
    compiler: Annotated[str, AfterValidator(compiler_name)] = "auto"
    """The CPU device's front end. `auto` is the host's compiler where it can be, and else NVIDIA's."""
    cpu_threads: Annotated[Annotated[Count, Field(le=MAX_CPU_THREADS)] | None, AUTO_IS_NONE] = None
    dtype: DTypeName = "auto"
    quantization: Quantization = None
    """How a dense checkpoint's projections are rounded at load, or the method of a quantised one."""
    plugins: Annotated[
        list[_PathText], BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
    ] = []
    attention: WantedVariant = "auto"
    allocator: WantedVariant = "auto"
    conv: WantedVariant = "auto"
    linear: WantedVariant = "auto"
    kv_cache_dtype: Annotated[WantedVariant, AfterValidator(_fp8_as_in_vllm)] = "auto"
    ops: Annotated[dict[str, WantedVariant], AfterValidator(_small_operations)] = {}
    block_size: Annotated[BlockSize | None, AUTO_IS_NONE] = None
    num_blocks: Annotated[NumBlocks | None, AUTO_IS_NONE] = None
    kv_cache_memory_bytes: Annotated[Count | None, AUTO_IS_NONE] = None
    gpu_memory_utilization: Annotated[Number, Field(gt=0, le=1)] = 0.9
    max_model_len: Annotated[Annotated[Integer, Field(ge=2, le=2**24)] | None, AUTO_IS_NONE] = None
    max_num_seqs: BatchSize = 256
    max_num_batched_tokens: Annotated[Count, Field(le=2**20)] = 8192
    retention: WantedVariant = "all"
    scheduling: WantedVariant = "fcfs"
    watermark: Annotated[Number, Field(ge=0, lt=1)] = 0.0
    speculative_config: Annotated[Any, PlainValidator(speculation.speculative_config)] = None
    enforce_eager: bool = False
    dependent_launch: bool = False
    """Programmatic dependent launch: kernels that opt in start while the one before them still runs."""
    seed: Integer = 0

    # What scripts written for vLLM usually pass.
    enable_prefix_caching: bool | None = None
    tensor_parallel_size: Annotated[Integer, AfterValidator(_one_gpu)] = 1
    trust_remote_code: bool = False
    """Accepted and without effect: no code from a checkpoint ever runs."""

    nested = NESTED
    neutral = vllm_keywords.ENGINE

    @model_validator(mode="before")
    @classmethod
    def _vllms_spellings(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = {key: value for key, value in values.items() if (key, value) != ("seed", None)}
        if "scheduling_policy" in values:
            if "scheduling" in values:
                raise OptionError(("scheduling_policy",), "this is another name for `scheduling`; give one")
            values["scheduling"] = values.pop("scheduling_policy")
        return values

    @model_validator(mode="after")
    def _attention_pair(self) -> Self:
        if isinstance(self.attention, dict) and "name" not in self.attention:
            for phase, wanted in self.attention.items():
                if phase not in ("decode", "prefill"):
                    problem = unknown("key", phase, ("name", "decode", "prefill"))
                    raise OptionError(("attention", phase), problem, named=True)
                _wanted(wanted)
        return self

    @model_validator(mode="after")
    def _one_pool_size(self) -> Self:
        if self.num_blocks and self.kv_cache_memory_bytes:
            raise OptionError(("kv_cache_memory_bytes",), "give either this or num_blocks, not both")
        return self

    def variants(self) -> list[tuple[KeyPath, str, Wanted]]:
        """Each variant that is asked for, with its key and its kind."""
        asked: list[tuple[KeyPath, str, Wanted]] = [
            (("attention",), "attention", self.attention_for(phase)) for phase in ("decode", "prefill")
        ]
        for name, kind in KINDS.items():
            if name in self.ops or (
                len(kind.path) == 1 and name != "attention" and getattr(self, *kind.path) is not None
            ):
                asked.append((kind.path, name, self.wanted(name)))
        return asked

    def wanted(self, kind: str) -> Wanted:
        """What is asked for a kind that has a key of its own, or one under `ops`."""
        if kind == "drafter":
            return speculation.drafter_of(self.speculative_config)
        wanted: Wanted = self.ops.get(kind, "auto") if kind in NESTED else getattr(self, KINDS[kind].path[0])
        return wanted

    @property
    def drafts_per_seq(self) -> int:
        return int(self.speculative_config["num_speculative_tokens"]) if self.speculative_config else 0

    def attention_for(self, phase: str) -> Wanted:
        """What serves the sequences that have one query in a step (`decode`), or the others (`prefill`)."""
        paired = isinstance(self.attention, dict) and "name" not in self.attention
        wanted: Wanted = self.attention.get(phase, "auto") if paired else self.attention
        return wanted
