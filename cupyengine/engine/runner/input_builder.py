"""Writes a step into the one upload: lengths, sampling settings, and only the new blocks and tokens."""

import hashlib

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.device import Device, HostArray, int32
from cupyengine.engine.progress import Progress
from cupyengine.engine.request import NO_SEAT, Sequence
from cupyengine.engine.scheduler.step import Step
from cupyengine.ops.batch import Batch
from cupyengine.ops.small.sampler import BIAS_WORDS, SETTINGS, SETTINGS_WORDS, Sampler
from cupyengine.ops.small.unpack import UPDATE_WORDS, SeatStore
from cupyengine.variant import Limits

_COLDEST = 1e-20  # a positive temperature must stay so in float32


class InputBuilder:
    """Owns the batch, and the device's copy of each seat's block table and tokens."""

    def __init__(self, device: Device, limits: Limits, sampler: Sampler) -> None:
        seats = limits.max_num_seqs
        self.batch = Batch(device, limits)
        self.store = SeatStore(device, limits)
        self.updates = self.batch.upload.field(seats, UPDATE_WORDS)
        self.settings = self.batch.upload.field(seats, SETTINGS_WORDS)
        self.last_rows = self.batch.upload.field(seats)
        self.tail_used = 0
        self._device, self._sampler = device, sampler
        self._block_size = limits.block_size
        self._ones = np.ones(seats, int32)
        self._last_seats: HostArray | None = None
        self._updated: list[int] = []  # the rows of the last step that had new blocks or tokens
        # The sampling settings, by seat.
        self._settings = np.zeros(seats, SETTINGS)
        self._words = self._settings.view(int32).reshape(seats, SETTINGS_WORDS)

    def pack(self, step: Step, allocator: Allocator, rows: int) -> None:
        """Pads a decode step to `rows` sequences."""
        for seq in step.seated:
            if seq.seat != NO_SEAT:
                self._seat(seq)
        seats, ends, count, batch = step.seats, step.ends, len(step.seqs), self.batch
        if rows > count:
            padded = np.zeros(rows, int32)
            padded[:count] = ends
            batch.set_lengths(self._ones[:rows], padded)
        else:
            batch.set_lengths(step.counts, ends)
        if not batch.decode_only:
            self.last_rows.host[:count] = batch.host_query_starts[1:] - 1
        self.tail_used = 0

        updates = self.updates.host
        if step.seated or seats is not self._last_seats:  # most steps have the very rows of the one before
            self._words.take(seats, axis=0, out=self.settings.host[:count], mode="clip")
            updates[:count] = 0
            updates[:count, 0] = seats
        elif self._updated:
            updates[self._updated, 1:] = 0
        starts, progress = ends - step.counts, step.progress
        behind = (ends > progress.mapped_len[seats]) | (starts < progress.given_len[seats])
        self._last_seats, self._updated = seats, behind.nonzero()[0].tolist()
        for row in self._updated:
            updates[row] = self._update(step.seqs[row], allocator, progress, int(starts[row]), int(ends[row]))

    def _update(
        self, seq: Sequence, allocator: Allocator, progress: Progress, start: int, end: int
    ) -> tuple[int, ...]:
        """Puts the sequence's new blocks and tokens in the tail, and returns its row of `updates`."""
        seat, size, at, tail = seq.seat, self._block_size, self.tail_used, self.batch.upload.tail.host
        first, last = int(progress.mapped_len[seat]) // size, -(-end // size)
        blocks, tokens = last - first, max(min(int(progress.given_len[seat]), end) - start, 0)
        tail[at : at + blocks] = allocator.blocks(seq)[first:last]
        if tokens:
            tail[at + blocks : at + blocks + tokens] = seq.tokens[start : start + tokens]
        progress.mapped_len[seat] = last * size
        self.tail_used += blocks + tokens
        return seat, at, first, blocks, tokens

    def _seat(self, seq: Sequence) -> None:
        params, biases = seq.request.params, seq.request.biases
        stream = hashlib.blake2b(f"{seq.request.seed}/{seq.sample}".encode(), digest_size=8).digest()
        penalties = (params.repetition_penalty, params.presence_penalty, params.frequency_penalty)
        self._settings[seq.seat] = (
            *(
                int.from_bytes(stream, "little"),
                seq.seat,
                seq.prompt_len,
                min(max(params.top_k, 0), 2**31 - 1),
            ),
            *(
                params.temperature and max(params.temperature, _COLDEST),
                params.top_p,
                params.min_p,
                *penalties,
                0 if biases is None else len(biases),
            ),
        )
        if biases is not None:
            words = biases.view(int32).reshape(-1, BIAS_WORDS)
            self._device.write(self._sampler.biases[seq.seat, : len(biases)], words)
        if penalties != (1, 0, 0) and seq.num_computed:  # cached tokens pass through no step
            history = self.store.tokens[seq.seat, : seq.num_computed]
            self._device.write(history, seq.tokens[: seq.num_computed])
