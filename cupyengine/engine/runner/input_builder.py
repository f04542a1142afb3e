"""Writes a step into the one upload: lengths, sampling settings, and only the new blocks and tokens."""

import hashlib
from array import array

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.device import Device, HostArray, int32
from cupyengine.engine.request import NO_SEAT, Sequence
from cupyengine.engine.runner.graphs import Shape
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
        # By row of the logits: its settings, its row of the step's tokens, and how many tokens it follows.
        self.settings = self.batch.upload.field(sampler.limits.max_num_seqs, SETTINGS_WORDS)
        self.sampled_rows = self.batch.upload.field(sampler.limits.max_num_seqs)
        self.sampled_lens = self.batch.upload.field(sampler.limits.max_num_seqs)
        self.num_sampled = 0
        self.tail_used = 0
        self._device, self._sampler = device, sampler
        self._block_size = limits.block_size
        self._ones = np.ones(seats, int32)
        self._last_seats: HostArray | None = None
        # The sampling settings, by seat.
        self._settings = np.zeros(seats, SETTINGS)
        self._words = self._settings.view(int32).reshape(seats, SETTINGS_WORDS)

    def pack(self, step: Step, allocator: Allocator, shape: Shape | None) -> None:
        """Pads the step to the `shape` of its graph, if it has one."""
        for seq in step.seated:
            if seq.seat != NO_SEAT:
                self._seat(seq)
        seats, counts, ends, count = step.seats, step.counts, step.ends, len(step.seqs)
        if not shape or shape == (count, 0, 0, False):
            self.batch.set_lengths(counts, ends)
        elif step.decode_only:
            self.batch.set_lengths(self._ones[: shape.seqs], _padded(ends, shape.seqs))
        else:
            self.batch.set_lengths(_padded(counts, shape.seqs), _padded(ends, shape.seqs), shape.tokens)

        updates = self.updates.host
        if step.seated or seats is not self._last_seats:  # most steps have the very rows of the one before
            self._words.take(seats, axis=0, out=self.settings.host[:count], mode="clip")
            updates[:count, 0], self._last_seats = seats, seats
        self.num_sampled = self.batch.num_seqs
        if not step.decode_only:
            self._choose_sampled(step, shape)
        if self.tail_used:
            updates[:, 1:] = self.tail_used = 0
        progress = step.progress
        behind = (ends > progress.mapped_len[seats]) | (ends - counts < progress.given_len[seats])
        if len(rows := behind.nonzero()[0]):
            self._update(step, allocator, rows)

    def _choose_sampled(self, step: Step, shape: Shape | None) -> None:
        """Logits are needed after each sequence's last token, and after those that its drafts follow."""
        owners, lengths = step.sampled_rows()
        rows = self.batch.host_query_starts[1:][owners] - 1 - (step.ends[owners] - lengths)
        self.num_sampled = size = shape.sampled if shape else len(owners)
        self.sampled_rows.host[:size], self.sampled_lens.host[:size] = (
            _padded(rows, size),
            _padded(lengths, size),
        )
        if step.drafts is not None:
            self.settings.host[: len(owners)], self._last_seats = self._words[step.seats[owners]], None

    def _update(self, step: Step, allocator: Allocator, rows: HostArray) -> None:
        """Puts these sequences' new blocks and tokens in the tail, and fills their rows of `updates`."""
        progress, seats, size = step.progress, step.seats[rows], self._block_size
        columns = (
            rows,
            step.counts[rows],
            step.ends[rows],
            progress.mapped_len[seats],
            progress.given_len[seats],
        )
        tail, updates, mapped_lens = array("i"), array("i"), []
        for row, count, end, mapped, given in zip(*[column.tolist() for column in columns], strict=True):
            seq, at, first, start = step.seqs[row], len(tail), mapped // size, end - count
            tail.extend(allocator.blocks(seq)[first : -(-end // size)])
            blocks = len(tail) - at
            if start < given:
                tail.frombytes(seq.span(start, min(given, end)).tobytes())
            updates.extend((seq.seat, at, first, blocks, len(tail) - at - blocks))
            mapped_lens.append((first + blocks) * size)
        progress.mapped_len[seats], self.tail_used = mapped_lens, len(tail)
        self.updates.host[rows] = np.frombuffer(updates, int32).reshape(-1, UPDATE_WORDS)
        self.batch.upload.tail.host[: len(tail)] = tail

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


def _padded(values: HostArray, size: int) -> HostArray:
    padded = np.zeros(size, int32)
    padded[: len(values)] = values
    return padded
