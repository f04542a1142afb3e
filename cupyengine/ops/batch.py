"""One step's sequences, as kernels see them."""

import copy

import numpy as np

from cupyengine.device import Array, Device, HostArray, float32, int32
from cupyengine.ops.planes import LayerCache
from cupyengine.ops.upload import Field, Upload
from cupyengine.variant import Limits

_FIELDS_PER_SEQ = 32  # int32s of the upload that the engine's own fields take


class Batch:
    """
    The step's tokens are packed end to end. Sequence `s` owns rows `query_starts[s]` up to
    `query_starts[s + 1]`, and they are the last of its `kv_lens[s]` tokens. Position `p` of it is at
    `block_tables[s, p // block_size]`, row `p % block_size`.

    Every array is int32, and may be longer than the step needs. In a graph none ever moves, and a
    `decode_only` step is padded with sequences that have one row, a KV length of 0 and a slot of -1.

    Any other step in a graph is `padded`, which only variants with the feature `mixed_graphs` meet. Its
    padding sequences come last, with no rows and a KV length of 0. The spare rows, from
    `query_starts[num_seqs]` up to `num_tokens`, belong to no sequence: their slot is -1, their position
    and `token_seqs` are 0, their inputs may be NaN, and their outputs are never used.
    """

    def __init__(self, device: Device, limits: Limits) -> None:
        seqs, tokens = limits.max_num_seqs, limits.max_num_batched_tokens
        self.upload = Upload(device, _FIELDS_PER_SEQ * seqs, seqs * limits.max_blocks_per_seq + tokens)
        self._query_starts = self.upload.field(seqs + 1)
        self._kv_lens = self.upload.field(seqs)
        self._planned: dict[int, dict[tuple[int, ...], Field]] = {}
        self._counting = device.to_device(np.arange(seqs + 1, dtype=int32))

        # By sequence.
        self.query_starts = self._query_starts.device
        self.kv_lens = self._kv_lens.device
        self.block_tables = device.zeros((seqs, limits.max_blocks_per_seq), int32)
        # By token. A slot is `block * block_size + row`, and `token_seqs` says whose token it is.
        self.token_ids = device.zeros(tokens, int32)
        self.positions = device.zeros(tokens, int32)
        self.slots = device.zeros(tokens, int32)
        self.token_seqs = device.zeros(tokens, int32)

        self.layer = LayerCache()
        """The layer that is running: its index, and its planes of the cache."""
        self.seats = self._counting
        self.block_scores: Array | None = None
        """float32 [seat, block of the sequence], for attention with `block_scores` to add to."""

        self.set_lengths(np.zeros(0, int32), np.zeros(0, int32))

    def keep_block_scores(self, device: Device) -> HostArray:
        """Allocates `block_scores`, as zeros. Each step must then write its seats to the result."""
        seats = self.upload.field(len(self.block_tables))
        self.seats, self.block_scores = seats.device, device.zeros(self.block_tables.shape, float32)
        return seats.host

    def set_lengths(self, query_lens: HostArray, kv_lens: HostArray, padded_tokens: int = 0) -> None:
        """Starts a step, `padded` if it has `padded_tokens`. The `host_` mirrors are what `plan` reads."""
        self.num_seqs = count = len(kv_lens)
        self.host_query_lens = query_lens
        self.host_query_starts = self._query_starts.host[: count + 1]
        np.add.accumulate(query_lens, out=self.host_query_starts[1:])
        self.host_kv_lens = self._kv_lens.host[:count]
        self.host_kv_lens[:] = kv_lens
        self.padded = bool(padded_tokens)
        self.num_tokens = padded_tokens or int(self.host_query_starts[count])
        self.decode_only = self.num_tokens == count and not padded_tokens
        self._parts: list[tuple[Batch, slice]] = []

    def field(self, owner: object, *shape: int) -> Field:
        """
        Room in the step's upload for what `plan` works out. An owner has a field for each shape that it
        asks for, and always gets the same one. With no shape, it gets its first.
        """
        fields = self._planned.setdefault(id(owner), {})
        if shape not in fields:
            fields[shape] = next(iter(fields.values())) if fields and not shape else self.upload.field(*shape)
        return fields[shape]

    def split(self) -> list[tuple["Batch", slice]]:
        """
        A step with prefill in it as two batches over the same memory, each with its rows of the tokens:
        the sequences with several queries, which must come first, then any with one.
        """
        if not self._parts:
            seqs = int(np.count_nonzero(self.host_query_lens > 1))
            tokens = int(self.host_query_starts[seqs])
            assert self.num_tokens - tokens == self.num_seqs - seqs, "sequences of one query must come last"
            parts = [self._part(slice(0, seqs), slice(0, tokens))]
            if seqs < self.num_seqs:
                parts.append(self._part(slice(seqs, self.num_seqs), slice(tokens, self.num_tokens)))
            self._parts = parts
        return self._parts

    def _part(self, seqs: slice, rows: slice) -> tuple["Batch", slice]:
        part = copy.copy(self)
        part._parts = []
        part.num_seqs, part.num_tokens = seqs.stop - seqs.start, rows.stop - rows.start
        part.decode_only = part.num_tokens == part.num_seqs
        part.host_query_lens, part.host_kv_lens = self.host_query_lens[seqs], self.host_kv_lens[seqs]
        part.host_query_starts = self.host_query_starts[seqs.start : seqs.stop + 1] - np.int32(rows.start)
        part.kv_lens, part.block_tables = self.kv_lens[seqs], self.block_tables[seqs]
        part.seats = self.seats[seqs]
        part.token_ids, part.positions, part.slots = (
            self.token_ids[rows],
            self.positions[rows],
            self.slots[rows],
        )
        if part.decode_only:  # sequence s has row s
            part.query_starts = part.token_seqs = self._counting
        return part, rows
