"""Assembles an engine from its options, deciding every `auto`."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from cupyengine.config.generation_config import sampling_defaults
from cupyengine.config.options import Options
from cupyengine.device import Device, DType, open_device
from cupyengine.device.base import FrontEnds
from cupyengine.device.detect import no_dependent_launch
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.runner.model_runner import ModelRunner
from cupyengine.engine.scheduler.policies import Policies, keeps_window_blocks
from cupyengine.engine.speculation import SpeculativeEngine
from cupyengine.engine.stats import Memory
from cupyengine.errors import InputError, NoRoom, OptionError
from cupyengine.models.families import family_of
from cupyengine.models.loading.folder import find_model
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.source import open_weights, scheme_of
from cupyengine.models.op_factory import OpFactory
from cupyengine.registry.choice import Wanted, choose
from cupyengine.registry.discovery import Registry
from cupyengine.registry.kinds import SMALL_OPERATIONS
from cupyengine.tokenizer.chat_template import ChatTemplate
from cupyengine.tokenizer.tokenizer import load_tokenizer
from cupyengine.variant import Limits, ceil_div

_MOST_AUTO_BLOCKS = 2**20
_LOG = logging.getLogger("cupyengine")


@dataclass(frozen=True)
class Hardware:
    """What a run's summary says beyond its stats."""

    device: str
    emulated: bool
    block_bytes: int
    front_ends: FrontEnds
    """The device's own record, which grows as kernels are compiled."""


@dataclass(frozen=True)
class Loaded:
    engine: Engine
    runner: ModelRunner
    chat_template: ChatTemplate
    hardware: Hardware
    sampling_defaults: dict[str, Any]
    """The checkpoint's, unless `generation_config` ignores them. The engine itself never applies them."""


def load(options: Options, device: Device | None = None, registry: Registry | None = None) -> Loaded:
    """`device` and `registry` take the place of those that the options name."""
    if not options.model:
        raise InputError("model: this key is required; give a hub name or a folder")
    registry = registry or Registry(options.plugins)
    check_names(registry, options)
    policies = Policies.of(registry, options)
    device = device or open_device(options.device, options.compiler, options.cpu_threads)
    if options.dependent_launch and (why := no_dependent_launch(device)):
        raise OptionError(("dependent_launch",), why)
    device.dependent_launch = options.dependent_launch
    if why := device.capabilities.no_kernels:
        _LOG.warning("`auto` takes the slow reference variants: %s.", why)
    dtype = _resolve_dtype(options.dtype, device)

    dummy = options.load_format == "dummy"
    folder = find_model(options.model, weights=not dummy, revision=options.revision)
    config = ModelConfig(folder)
    family, scheme = family_of(config), scheme_of(config, options)
    longest, limit = family.allowed(config, options.max_model_len)
    if (options.max_model_len or 0) > longest:
        raise InputError(f"max_model_len {options.max_model_len} is above the model's {limit}, {longest}")
    limits = Limits(
        block_size=options.block_size or family.block_size,
        num_blocks=options.num_blocks or 0,
        max_model_len=options.max_model_len or longest,
        max_num_seqs=options.max_num_seqs,
        max_num_batched_tokens=options.max_num_batched_tokens,
    )
    tokenizer, chat_template = load_tokenizer(folder), ChatTemplate(folder, options.chat_template)
    eos_ids = config.eos_ids()
    if tokenizer and (eos := tokenizer.named_id("eos_token")) is not None:
        eos_ids |= {eos}  # a chat model that was tuned from a base model may name its end of turn only there
    defaults = sampling_defaults(folder) if options.generation_config == "auto" else {}

    factory = OpFactory(registry, options, device, dtype, limits, policies.build_retention(limits))
    with device.active():
        weights = open_weights(options, device, dtype, folder, scheme)
        model = family.build(config, weights, factory)
        runner = ModelRunner(factory, model)
        limits = _size_pool(options, limits, device, model.cache.block_bytes)
        model.cache.allocate(limits.num_blocks)

    for _, kind, wanted in options.variants():
        if wanted != "auto" and kind not in (*factory.chosen, "attention", "drafter", *policies.resolved):
            _LOG.warning("The %s variant is not used: this model has no such part.", kind)

    read_scores = runner.block_scores.read if runner.block_scores else None
    dropper = policies.build_dropper(limits, _model_window(factory), read_scores)
    if options.max_model_len is None and not (dropper and dropper.least_blocks <= limits.num_blocks):
        pool_len = max(limits.num_blocks * limits.block_size, 2)
        limits = dataclasses.replace(limits, max_model_len=min(limits.max_model_len, pool_len))
    scheduler = policies.build_scheduler(limits, dropper)
    input_processor = InputProcessor(
        scheduler.limits, model.vocab_size, options.seed, tokenizer, eos_ids, type(runner.sampler)
    )
    resolved = options.model_dump() | dataclasses.asdict(limits) | _resolved_variants(factory)
    resolved |= {
        "load_format": "dummy" if dummy else "safetensors",
        "quantization": scheme.method if scheme else None,
        "generation_config": "model" if options.generation_config == "auto" else "vllm",
        "device": device.name,
        "cpu_threads": getattr(device, "threads", None),
        "emulated": device.capabilities.emulated,
        "dtype": dtype.name,
        **policies.resolved,
    }
    name = f"{device.name} ({device.description})"
    hardware = Hardware(name, device.capabilities.emulated, model.cache.block_bytes, device.front_ends)
    scheduler.stats.memory = Memory(ceil_div(model.cache.block_bytes, limits.block_size), weights.nbytes)
    parts = (scheduler, runner, input_processor, resolved)
    if options.speculative_config:
        drafter = choose(registry, "drafter", options.wanted("drafter"))(limits, model.vocab_size)
        resolved["speculative_config"]["method"] = drafter.name
        engine: Engine = SpeculativeEngine(*parts, drafter=drafter, drafts_per_seq=options.drafts_per_seq)
    else:
        engine = Engine(*parts)
    return Loaded(engine, runner, chat_template, hardware, defaults)


def _model_window(factory: OpFactory) -> int:
    """How far back the layers see, if blocks behind that can be freed. Otherwise 0."""
    specs = [pair.spec for pair in factory.attentions.values()]
    if not specs or not all(0 < spec.window < factory.limits.max_model_len for spec in specs):
        return 0
    for pair in factory.attentions.values():
        if not pair.spec.missing_blocks:
            old = next(each for each in (pair.decode, pair.prefill) if "missing_blocks" not in each.features)
            keeps_window_blocks(f"attention {old.name!r}")
            return 0
    return max(spec.window for spec in specs)


def check_names(registry: Registry, options: Options) -> None:
    """A misspelt variant is refused before any download, and even if this model has no use for its kind."""
    for path, kind, wanted in options.variants():
        try:
            choose(registry, kind, wanted)
        except InputError as error:
            raise OptionError(path, str(error), named=True) from None
    Policies.of(registry, options)


def _resolve_dtype(name: str, device: Device) -> DType:
    if name == "auto":
        return device.capabilities.default_dtype
    if name == "bfloat16" and not device.capabilities.bfloat16:
        raise InputError(f"dtype: {device.description} has no bfloat16; use float16 or auto")
    return np.dtype(name)


def blocks_in(memory: int, block_bytes: int) -> int:
    if not 1 <= memory // block_bytes <= 2**24:
        problem = f"{memory:,} bytes must hold between 1 and 2^24 blocks, and a block takes {block_bytes:,}"
        raise OptionError(("kv_cache_memory_bytes",), problem)
    return memory // block_bytes


def _size_pool(options: Options, limits: Limits, device: Device, block_bytes: int) -> Limits:
    """Decides `num_blocks`."""
    num_blocks = options.num_blocks
    if options.kv_cache_memory_bytes:
        num_blocks = blocks_in(options.kv_cache_memory_bytes, block_bytes)
    if num_blocks is None:
        num_blocks = min(
            device.cache_budget(options.gpu_memory_utilization) // block_bytes, _MOST_AUTO_BLOCKS
        )
        if num_blocks < 1:
            raise NoRoom(
                f"{device.name} has no memory left for the KV cache after the weights and workspaces; "
                "raise gpu_memory_utilization, or lower max_num_batched_tokens or max_num_seqs"
            )
    if num_blocks * limits.block_size >= 2**31:
        raise InputError(f"num_blocks: {num_blocks:,} blocks of {limits.block_size} are more than 2^31 slots")
    return dataclasses.replace(limits, num_blocks=num_blocks)


def _resolved_variants(factory: OpFactory) -> dict[str, Any]:
    """A kind that several variants serve, as `linear` does inside and outside graphs, lists them."""
    chosen: dict[str, Wanted | list[Wanted]] = {
        role: variants[0] if len(variants) == 1 else variants for role, variants in factory.chosen.items()
    }
    front_ends = sorted(factory.device.front_ends)
    decode, prefill = chosen.get("attention.decode"), chosen.get("attention.prefill")
    return {
        "attention": decode if decode == prefill else {"decode": decode, "prefill": prefill},
        "conv": chosen.get("conv"),
        "kv_cache_dtype": chosen.get("kv_format", factory.dtype.name),
        "compiler": front_ends[0] if len(front_ends) == 1 else front_ends or None,
        "linear": chosen["linear"],
        "ops": {kind: chosen[kind] for kind in SMALL_OPERATIONS if kind in chosen},
    }
