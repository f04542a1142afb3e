"""What a model's cache is like, found by building the model with no weights and no kernels."""

from dataclasses import dataclass

from cupyengine.device.cpu.dry_run import Weightless
from cupyengine.engine.build import load
from cupyengine.runs.run_config import RunConfig


@dataclass(frozen=True)
class ModelCache:
    block_size: int
    block_bytes: int
    window: int
    """How far back its layers see under the retention policy, or 0 if one sees everything."""


def model_cache(config: RunConfig) -> ModelCache | None:
    """None unless the config asks about bytes. Of the model, only the small files are read."""
    if config.kv_cache_memory_bytes or config.kv_cache_dtype != "auto":
        key = "kv_cache_memory_bytes" if config.kv_cache_memory_bytes else "kv_cache_dtype"
        if not config.model:
            raise config.error((key,), f"{key} needs a `model`, whose shape gives a block's size in bytes")
    elif not (config.model and "kv_cache_dtype" in config.model_fields_set):  # as `auto` beside other formats
        return None
    least = {"num_blocks": 1, "kv_cache_memory_bytes": None, "max_num_seqs": 1, "max_num_batched_tokens": 1}
    options = config.options().model_copy(update={"load_format": "dummy", "enforce_eager": True, **least})
    loaded = load(options, Weightless(90), config.registry)
    scheduler = loaded.engine.scheduler
    window = scheduler.dropper.window if scheduler.dropper else 0
    return ModelCache(scheduler.limits.block_size, loaded.hardware.block_bytes, window)
