"""What a model's cache is like, found by building the model with no weights and no kernels."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import DTypeLike

from cupyengine.device import Array, HostArray
from cupyengine.device.base import Shape
from cupyengine.device.cpu.dry_run import DryRun
from cupyengine.engine.build import load
from cupyengine.runs.run_config import RunConfig


@dataclass(frozen=True)
class ModelCache:
    block_size: int
    block_bytes: int
    window: int
    """How far back its layers see under the retention policy, or 0 if one sees everything."""


class _ShapesOnly(DryRun):
    """Nothing is written to its memory, so no page of a weight is ever mapped."""

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self.zeros(shape, dtype)

    def gemm(self, weight: Array) -> Callable[[Array, Array], None]:
        return lambda x, out: None

    def _write(self, array: Array, host: HostArray) -> None:
        pass


def model_cache(config: RunConfig) -> ModelCache | None:
    """None unless the config asks about bytes. Of the model, only the small files are read."""
    keys = [
        key
        for key in ("kv_cache_memory_bytes", "kv_cache_dtype")
        if getattr(config, key) not in (None, "auto")
    ]
    if not keys:
        return None
    if not config.model:
        raise config.error(
            (keys[0],), f"{keys[0]} needs a `model`, whose shape gives a block's size in bytes"
        )
    least = {"num_blocks": 1, "kv_cache_memory_bytes": None, "max_num_seqs": 1, "max_num_batched_tokens": 1}
    options = config.options().model_copy(update={"load_format": "dummy", "enforce_eager": True, **least})
    loaded = load(options, _ShapesOnly(90), config.registry)
    scheduler = loaded.engine.scheduler
    window = scheduler.dropper.window if scheduler.dropper else 0
    return ModelCache(scheduler.limits.block_size, loaded.hardware.block_bytes, window)
