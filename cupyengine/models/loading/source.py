"""Decides where a model's weights come from, by its config and the keys `load_format` and `quantization`."""

from pathlib import Path

from cupyengine.config.options import Options
from cupyengine.device import Device, DType
from cupyengine.errors import OptionError
from cupyengine.models.loading.model_config import ModelConfig
from cupyengine.models.loading.weights import Checkpoint, DummyWeights, Weights
from cupyengine.models.quantization.scheme import AT_LOAD, Scheme, read_scheme
from cupyengine.models.quantization.weights import PackedDummyWeights, QuantisedAtLoad, QuantisedCheckpoint


def scheme_of(config: ModelConfig, options: Options) -> Scheme | None:
    """How the projections are quantised, if they are."""
    stored, asked = read_scheme(config), options.quantization
    if stored and asked not in (None, stored.method):
        problem = (
            f"this checkpoint is quantised already, as {stored.method}, and not {asked}; leave the key out"
        )
        raise OptionError(("quantization",), problem)
    if stored or not asked:
        return stored
    if asked not in AT_LOAD:
        problem = (
            f"{config.path} has no quantization_config for {asked}; at load, choose {', '.join(AT_LOAD)}"
        )
        raise OptionError(("quantization",), problem)
    return Scheme(asked, (AT_LOAD[asked],), at_load=True)


def open_weights(
    options: Options, device: Device, dtype: DType, folder: Path, scheme: Scheme | None
) -> Weights:
    if options.load_format == "dummy":
        if scheme:
            return PackedDummyWeights(device, dtype, options.seed, scheme.settings[0])
        return DummyWeights(device, dtype, options.seed)
    if not scheme:
        return Checkpoint(device, dtype, folder)
    return (QuantisedAtLoad if scheme.at_load else QuantisedCheckpoint)(device, dtype, folder, scheme)
