"""Makes the tiny quantised checkpoints in tests/fixtures/quantised/, each packed by its format's own library.

    pip install torch transformers loguru accelerate
    pip install --no-deps autoawq==0.2.9 auto-gptq==0.7.1 gptqmodel==7.7.0 compressed-tensors==0.21.0
    python scripts/make_quantised_fixtures.py [NAME...]

No GPU is needed. Each folder's `expected.json` has transformers' answers on the same weights, dequantised.
"""

import ast
import importlib
import importlib.machinery
import json
import shutil
import sys
import tempfile
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization import QuantizationConfig, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams
from make_fixtures import COMMON, FIXTURES, randomise, sizes, write_expected
from safetensors.torch import load_file, save_file
from transformers.integrations.finegrained_fp8 import Fp8Quantize

VOCAB = 32

Packed = tuple[dict[str, Any], Any]
"""A module's tensors, and the weight that they stand for."""


def submodule(name: str) -> Any:
    """Without its package's `__init__`, which needs an older transformers."""
    parts = name.split(".")
    folder = package_folder(parts[0])
    for depth in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(parts[depth - 1]))
        package.__path__ = [str(folder.joinpath(*parts[1:depth]))]
    return importlib.import_module(name)


def package_folder(name: str) -> Path:
    spec = importlib.machinery.PathFinder.find_spec(name)
    assert spec and spec.origin, f"{name} is not installed"
    return Path(spec.origin).parent


def gptqmodel_function(name: str) -> Any:
    """Alone, since its file imports most of the library."""
    tree = ast.parse((package_folder("gptqmodel") / "utils" / "model.py").read_text())
    (function,) = (node for node in tree.body if getattr(node, "name", "") == name)
    names: dict[str, Any] = {"torch": torch, "log": mock.Mock(), "nn": torch.nn}
    names |= {"BaseQuantLinear": object, "QuantizeConfig": object}
    exec(ast.unparse(function), names)
    return names[name]


def rounded(
    weight: Any, bits: int, group_of: Any, symmetric: bool, least_zero: int = 1
) -> tuple[Any, Any, Any]:
    """The weight on a grid, with the grid's float16 scales and its zeros, [N, group]."""
    top, groups = 2**bits - 1, [weight[:, group_of == at] for at in range(int(group_of.max()) + 1)]
    scales = torch.stack([2 * group.abs().amax(1) / top for group in groups], 1).half().float()
    zeros = (
        torch.full_like(scales, 2 ** (bits - 1))
        if symmetric
        else torch.randint_like(scales, least_zero, top + 1)
    )
    codes = ((weight / scales[:, group_of]).round() + zeros[:, group_of]).clamp(0, top)
    return (codes - zeros[:, group_of]) * scales[:, group_of], scales, zeros


def groups_of(k: int, size: int, act_order: bool) -> Any:
    """Modules that share an input share an order, as they do after GPTQ's calibration."""
    plain = torch.arange(k) // (k if size == -1 else size)
    return plain[torch.randperm(k, generator=torch.Generator().manual_seed(k))] if act_order else plain


def linear_of(weight: Any) -> Any:
    linear = torch.nn.Linear(*reversed(weight.shape), bias=False)
    linear.weight.data = weight
    return linear


def awq(config: dict[str, Any], weight: Any) -> Packed:
    size = config["group_size"]
    exact, scales, zeros = rounded(weight, 4, groups_of(weight.shape[1], size, False), False, least_zero=0)
    layer = submodule("awq.modules.linear.gemm").WQLinear_GEMM
    packed = layer.from_linear(linear_of(exact), 4, size, scales=scales.T, zeros=zeros.T)
    return packed.state_dict(), exact


def gptq(config: dict[str, Any], weight: Any) -> Packed:
    """AutoGPTQ packs it. GPTQModel converts between the two formats, and alone can store a zero of 0."""
    bits, size, (n, k), by_gptqmodel = config["bits"], config["group_size"], weight.shape, "meta" in config
    group_of = groups_of(k, size, config["desc_act"])
    v2 = config.get("checkpoint_format") == "gptq_v2"
    exact, scales, zeros = rounded(weight, bits, group_of, config["sym"], 0 if by_gptqmodel and not v2 else 1)

    def packed(zeros: Any) -> Any:
        layer = submodule("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear(bits, size, k, n, False)
        layer.pack(linear_of(exact), scales, zeros.clone(), group_of.int())
        layer.scales = layer.scales.half()
        return layer

    layer = packed(zeros)
    layer.qzero_format = mock.Mock()  # GPTQModel's layers note their format
    if v2:
        gptqmodel_function("convert_gptq_v1_to_v2_format_module")(layer, bits, torch.int32)
    elif by_gptqmodel:
        layer.qzeros = packed(zeros + 1).qzeros
        settings = types.SimpleNamespace(bits=bits, pack_dtype=torch.int32)
        gptqmodel_function("convert_gptq_v2_to_v1_format_module")(layer, settings)
    return layer.state_dict(), exact


def compressed_tensors(config: dict[str, Any], weight: Any) -> Packed:
    group, (n, k) = config["config_groups"]["group_0"], weight.shape
    if group["weights"].get("actorder") == "group":  # which the library no longer writes
        group_of = groups_of(k, group["weights"]["group_size"], True)
        exact, scales, _ = rounded(weight, 4, group_of, True)
        codes = pack_to_int32((exact / scales[:, group_of]).round().to(torch.int8), 4)
        tensors = {"weight_packed": codes, "weight_scale": scales.half(), "weight_g_idx": group_of.int()}
        return tensors | {"weight_shape": torch.tensor(weight.shape)}, exact
    scheme = QuantizationScheme(**group)
    arguments = scheme.weights
    shape = {"tensor": (1, -1), "channel": (n, 1, k), "group": (n, -1, arguments.group_size)}[
        arguments.strategy
    ]
    scales, zeros = calculate_qparams(
        weight.reshape(shape).amin(-1), weight.reshape(shape).amax(-1), arguments
    )
    compressor = BaseCompressor.get_value_from_registry(config["format"])
    given = {"weight": weight, "weight_scale": scales.bfloat16().float(), "weight_zero_point": zeros}
    tensors = compressor.compress(given, scheme)
    exact = compressor.decompress(tensors, scheme)["weight"]
    return tensors | {"weight_scale": tensors["weight_scale"].bfloat16()}, exact


def fp8(config: dict[str, Any], weight: Any) -> Packed:
    block = config.get("weight_block_size")
    settings = types.SimpleNamespace(weight_block_size=block, scale_fmt="float")
    tensors = Fp8Quantize(types.SimpleNamespace(quantization_config=settings)).convert({"m.weight": weight})
    codes, scales = tensors["m.weight"], tensors["m.weight_scale_inv"]
    if not block:  # as AutoFP8 names it
        return {"weight": codes, "weight_scale": scales.reshape(())}, codes.float() * scales
    spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    return {"weight": codes, "weight_scale_inv": scales}, codes.float() * spread


PACKERS: dict[str, Callable[[dict[str, Any], Any], Packed]] = {
    "awq": awq,
    "gptq": gptq,
    "compressed-tensors": compressed_tensors,
    "fp8": fp8,
}


def gptq_config(bits: int, size: int, sym: bool, desc_act: bool, **more: Any) -> dict[str, Any]:
    return {"quant_method": "gptq", "bits": bits, "group_size": size, "sym": sym, "desc_act": desc_act} | more


def tensors_config(
    layout: str, inputs: Any = None, actorder: str | None = None, **weights: Any
) -> dict[str, Any]:
    scheme = QuantizationScheme(targets=["Linear"], weights=weights, input_activations=inputs)
    whole = QuantizationConfig(
        config_groups={"group_0": scheme}, format=layout, quantization_status="compressed", ignore=["lm_head"]
    )
    config: dict[str, Any] = whole.model_dump(mode="json")
    config["config_groups"]["group_0"]["weights"]["actorder"] = actorder
    return config


@dataclass(frozen=True)
class Tiny:
    model_type: str
    config: dict[str, Any]
    quantization: dict[str, Any]
    dense: tuple[str, ...] = ("lm_head", "embed_out")
    """The ends of the names of the modules that stay as they are."""


LLAMA = sizes(96, 64, 3, 1, head_dim=64)
NEOX = {"hidden_size": 128, "intermediate_size": 32, "num_attention_heads": 2, "rotary_pct": 0.3125}
LFM2 = sizes(
    48, 72, 3, 1, head_dim=64, block_auto_adjust_ff_dim=False, num_hidden_layers=2, full_attn_idxs=[1]
)
GEMMA3 = sizes(32, 64, 2, 1, head_dim=256, query_pre_attn_scalar=100, layer_types=["full_attention"])
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm", "zero_point": True}
BY_GPTQMODEL = {"meta": {"quantizer": ["gptqmodel:7.7.0"]}, "pack_dtype": "int32"}
DYNAMIC_FP8 = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic"}

TINY = {
    "awq": Tiny("llama", LLAMA, AWQ | {"modules_to_not_convert": ["down_proj"]}, ("lm_head", "down_proj")),
    "gptq": Tiny(
        "llama", LLAMA | {"attention_bias": True}, gptq_config(4, 128, True, False, lm_head=True), ()
    ),
    "gptq_act_order": Tiny("llama", LLAMA, gptq_config(4, 32, False, True)),
    "gptq_zero_of_0": Tiny(
        "gpt2",
        {"n_embd": 128, "n_inner": 32, "n_head": 2, "max_position_embeddings": 40},
        gptq_config(4, -1, False, False, checkpoint_format="gptq", **BY_GPTQMODEL),
    ),
    "gptq_v2_int8": Tiny(
        "gpt_neox", NEOX, gptq_config(8, 64, False, True, checkpoint_format="gptq_v2", **BY_GPTQMODEL)
    ),
    "tensors_int4": Tiny(
        "qwen3", LLAMA, tensors_config("pack-quantized", num_bits=4, group_size=32, symmetric=False)
    ),
    "tensors_act_order": Tiny(
        "phi3",
        sizes(128, 32, 2, 1, pad_token_id=0),
        tensors_config("pack-quantized", actorder="group", num_bits=4, group_size=32),
    ),
    "tensors_int8": Tiny("llama", LLAMA, tensors_config("pack-quantized", num_bits=8, strategy="channel")),
    "tensors_unpacked": Tiny(
        "llama", LLAMA, tensors_config("naive-quantized", num_bits=8, strategy="tensor", symmetric=False)
    ),
    "tensors_fp8": Tiny(
        "lfm2",
        LFM2,
        tensors_config("float-quantized", DYNAMIC_FP8, num_bits=8, type="float", strategy="channel"),
    ),
    "fp8_tensor": Tiny("llama", LLAMA, FP8),
    "fp8_block": Tiny("gemma3_text", GEMMA3, FP8 | {"fmt": "e4m3", "weight_block_size": [16, 32]}),
}


def make(name: str, tiny: Tiny, seed: int) -> bool:
    """Returns whether every greedy step has the margin."""
    torch.manual_seed(seed)
    settings = COMMON | {"vocab_size": VOCAB, "num_hidden_layers": 1} | tiny.config
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(tiny.model_type, **settings)
    )
    randomise(model)
    folder = FIXTURES / "quantised" / name
    shutil.rmtree(folder, ignore_errors=True)
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    tensors = load_file(folder / "model.safetensors")

    for at, module in model.float().named_modules():
        transposed = isinstance(module, transformers.pytorch_utils.Conv1D)
        if (transposed or isinstance(module, torch.nn.Linear)) and not at.endswith(tiny.dense):
            weight = module.weight.data.T if transposed else module.weight.data
            packed, exact = PACKERS[tiny.quantization["quant_method"]](tiny.quantization, weight.contiguous())
            weight.copy_(exact)
            del tensors[f"{at}.weight"]
            tensors |= {f"{at}.{key}": tensor.contiguous() for key, tensor in packed.items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": tiny.quantization}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    with tempfile.TemporaryDirectory() as dequantised:
        model.save_pretrained(dequantised)
        prompts = [torch.randint(2, VOCAB, (length,)).tolist() for length in (5, 21)]
        return bool(write_expected(folder, dequantised, prompts))


if __name__ == "__main__":
    for name in sys.argv[1:] or TINY:
        if not any(make(name, TINY[name], seed) for seed in range(100)):
            raise SystemExit(f"{name}: no seed gives the top-two margin")
