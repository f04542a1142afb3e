"""The cards that the stand-in can be, with the figures of NVIDIA's data sheets."""

from dataclasses import dataclass

from cupyengine.device.base import Capabilities
from cupyengine.device.cards import CARDS


@dataclass(frozen=True)
class Model:
    name: str
    capabilities: Capabilities
    memory_bytes: int
    l2_bytes: int
    memory_clock_khz: int
    bus_bits: int

    @property
    def description(self):
        """The CUDA device knows by its first word that this card is emulated."""
        return f"stand-in for {self.name}, not a GPU"


MODELS = {
    "t4": Model("a T4", CARDS[75], 15 * 2**30, 4 * 2**20, 5_001_000, 256),
    "h100": Model("an H100", CARDS[90], 80 * 2**30, 50 * 2**20, 2_619_000, 5120),
}
