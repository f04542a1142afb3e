"""Reads a checkpoint's `quantization_config`, and refuses by name what cannot be loaded."""

import re
from dataclasses import dataclass, replace

from cupyengine.errors import shorten
from cupyengine.models.loading.model_config import ModelConfig

_LAST_TO_BORROW = (7, 7, 0)  # of GPTQModel's releases
_ACTIVATIONS = "quantised activations are not supported"
_WEIGHTS_ONLY = (
    "This checkpoint would round activations to fp8 as it runs. Here only its weights are fp8, and "
    "activations keep the model's dtype, so results differ a little from those of an fp8 product."
)


@dataclass(frozen=True)
class Setting:
    """How some of the modules are quantised. A scale covers `block` rows by `group` columns; 0 is all."""

    format: str
    group: int = 0
    block: int = 1
    symmetric: bool = True
    act_order: bool = False


@dataclass(frozen=True)
class Scheme:
    """What the config allows. The tensors of each module say which setting it has, if any."""

    method: str
    settings: tuple[Setting, ...]
    zeros_less_one: bool = False
    """As GPTQ's first format stores them."""
    zeros_borrow: bool = False
    """The ones were taken from a whole word at once, so a zero of 0 borrowed from the next."""
    notices: tuple[str, ...] = ()
    at_load: bool = False
    """The checkpoint is dense, and the key `quantization` asks for this."""


AT_LOAD = {"int4": Setting("int4", 64, symmetric=False), "int8": Setting("int8"), "fp8": Setting("fp8")}


def read_scheme(model: ModelConfig) -> Scheme | None:
    """None for a checkpoint that is not quantised."""
    if model.get("quantization"):
        raise model.error("quantization is set, as in MLX's checkpoints, which are not supported")
    for key in ("quantization_config", "compression_config"):
        if model.get(key):
            config = model.section(key)
            return _READERS[config.word("quant_method", tuple(_READERS))](config)
    return None


def _awq(config: ModelConfig) -> Scheme:
    for key in ("version", "format", "checkpoint_format"):
        config.word(key, ("gemm",), "gemm")
    if config.get("backend") == "llm-awq":
        raise config.error("backend 'llm-awq' is not supported; supported: AutoAWQ's gemm layout")
    config.require("bits", (4,))
    config.require("w_bit", (4,))
    config.require("zero_point", (True,))
    key = "q_group_size" if config.get("group_size") is None else "group_size"
    return Scheme("awq", (Setting("int4", _group(config, key, 128), symmetric=False),))


def _gptq(config: ModelConfig) -> Scheme:
    layouts = {
        config.word(key, ("gptq", "gptq_v2")) for key in ("checkpoint_format", "format") if config.get(key)
    }
    if len(layouts) > 1:
        raise config.error("checkpoint_format and format disagree")
    config.require("is_marlin_format", (False,))
    config.require("pack_dtype", ("int32",))
    config.require("rotation", (None,))
    config.require("adapter", (None, {}))
    usual = _gptq_setting(config, Setting("", 128))
    overrides = config.section("dynamic")  # GPTQModel's, by a pattern of module names
    others = [_gptq_setting(overrides.section(key), usual) for key in config.mapping("dynamic")]
    less_one = "gptq_v2" not in layouts
    return Scheme("gptq", (usual, *others), less_one, zeros_borrow=less_one and _zeros_borrow(config))


def _zeros_borrow(config: ModelConfig) -> bool:
    """The tensors cannot tell, so this goes by who wrote them. In other writers' a zero of 0 wraps alone."""
    writer = re.search(r"gptqmodel:(\d+)\.(\d+)\.(\d+)", str(config.get("meta")).lower())
    return writer is not None and tuple(map(int, writer.groups())) <= _LAST_TO_BORROW


def _gptq_setting(config: ModelConfig, usual: Setting) -> Setting:
    return Setting(
        usual.format if usual.format and not config.states("bits") else _integers(config, "bits"),
        _group(config, "group_size", usual.group or -1),
        symmetric=config.flag("sym", usual.symmetric),
        act_order=config.flag("desc_act", usual.act_order),
    )


def _fp8(config: ModelConfig) -> Scheme:
    config.require("fmt", ("e4m3",))
    activations = str(config.get("activation_scheme", "dynamic")).lower()
    if activations != "dynamic":
        raise config.error(f"activation_scheme is {activations!r}; {_ACTIVATIONS}, but for dynamic fp8")
    settings = [Setting("fp8", block=0), Setting("fp8")]
    if config.get("weight_block_size") is not None:
        settings.insert(0, _blocks(config, "weight_block_size", Setting("fp8")))
    return Scheme("fp8", tuple(settings), notices=(_WEIGHTS_ONLY,))


def _compressed_tensors(config: ModelConfig) -> Scheme:
    layouts = ("pack-quantized", "int-quantized", "float-quantized", "naive-quantized")
    config.word("format", (*layouts, "mixed-precision"))
    config.word("quantization_status", ("compressed", "frozen"), "compressed")
    config.section("sparsity_config").require("format", ("dense",))
    if config.mapping("transform_config").get("config_groups"):
        raise config.error("transform_config is set; rotated weights are not supported")
    settings, notices = [], dict[str, None]()
    if config.get("kv_cache_scheme"):
        notices["The checkpoint's kv_cache_scheme is not used; kv_cache_dtype sets the cache's format."] = (
            None
        )
    for name in config.mapping("config_groups"):
        group = config.section("config_groups").section(name)
        group.word("format", layouts, layouts[0])
        settings.append(_tensor_setting(group.section("weights")))
        inputs = group.mapping("input_activations")
        if group.get("output_activations"):
            raise group.error(f"output_activations is set; {_ACTIVATIONS}")
        if (inputs.get("type"), inputs.get("num_bits"), inputs.get("dynamic")) == ("float", 8, True):
            notices[_WEIGHTS_ONLY] = None
        elif inputs:
            raise group.error(f"input_activations is set; {_ACTIVATIONS}, but for dynamic fp8")
    if not settings:
        raise config.error("config_groups is empty")
    return Scheme("compressed-tensors", tuple(settings), notices=tuple(notices))


def _tensor_setting(weights: ModelConfig) -> Setting:
    if weights.word("type", ("int", "float"), "int") == "int":
        act_order = weights.get("actorder") in (True, "group", "dynamic")
        symmetric = weights.flag("symmetric", True)
        setting = Setting(_integers(weights, "num_bits"), symmetric=symmetric, act_order=act_order)
    else:
        weights.require("num_bits", (8,))
        weights.require("symmetric", (True,))
        setting = Setting("fp8")
    size = weights.get("group_size")
    implied = "tensor" if size is None else "channel" if size == -1 else "group"
    match weights.word("strategy", ("tensor", "channel", "group", "block"), implied):
        case "tensor":
            return replace(setting, block=0)
        case "group":
            return replace(setting, group=_group(weights, "group_size", None))
        case "block":
            return _blocks(weights, "block_structure", setting)
    return setting


def _integers(config: ModelConfig, key: str) -> str:
    config.require(key, (4, 8))
    return f"int{config.size(key)}"


def _group(config: ModelConfig, key: str, default: int | None) -> int:
    if config.get(key, default) == -1:
        return 0
    if (size := config.size(key, default)) % 32:
        raise config.error(f"{key} {size} is not supported; supported: a multiple of 32, or -1")
    return size


def _blocks(config: ModelConfig, key: str, setting: Setting) -> Setting:
    match config.get(key):
        case [int(rows), int(columns)] if rows > 0 and columns > 0 and columns % 32 == 0:
            return replace(setting, block=rows, group=columns)
    given = shorten(config.get(key))
    raise config.error(
        f"{key} {given} is not supported; supported: [rows, columns], with columns a multiple of 32"
    )


_READERS = {"awq": _awq, "gptq": _gptq, "compressed-tensors": _compressed_tensors, "fp8": _fp8}
