"""The attention that each block has had, which kernels add up for a retention policy by score."""

import numpy as np

from cupyengine.device import Device, HostArray, float32
from cupyengine.engine.request import NO_SEAT
from cupyengine.engine.scheduler.step import Step
from cupyengine.ops.batch import Batch


class BlockScores:
    """Owns `batch.block_scores`, a row per seat. A sequence's row is zeroed when it takes the seat."""

    def __init__(self, device: Device, batch: Batch) -> None:
        self._device = device
        self._seats = batch.keep_block_scores(device)
        assert batch.block_scores is not None
        self._scores = batch.block_scores

    def prepare(self, step: Step) -> None:
        """Before the step's upload."""
        self._seats[: len(step.seats)] = step.seats
        for seq in step.seated:
            if seq.seat != NO_SEAT:
                self._device.write(self._scores[seq.seat], np.zeros(self._scores.shape[1], float32))

    def read(self, seat: int) -> HostArray:
        """Waits for the device."""
        with self._device.active():
            return self._device.to_host(self._scores[seat])
