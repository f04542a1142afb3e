"""One step's sequences, as kernels see them."""

import numpy as np

from cupyengine.device import Device, HostArray, int32
from cupyengine.ops.upload import Field, Upload
from cupyengine.variant import Limits

_FIELDS_PER_SEQ = 32  # int32s of the upload that the engine's own fields take


class Batch:
    """
    The step's tokens are packed end to end. Sequence `s` owns rows `query_starts[s]` up to
    `query_starts[s + 1]`, and they are the last of its `kv_lens[s]` tokens. Position `p` of it is at
    `block_tables[s, p // block_size]`, row `p % block_size`.

    Every array is int32, has room for the largest step, and never moves. A graph is padded with
    sequences that have one row, a KV length of 0 and a slot of -1.
    """

    def __init__(self, device: Device, limits: Limits) -> None:
        seqs, tokens = limits.max_num_seqs, limits.max_num_batched_tokens
        self.upload = Upload(device, _FIELDS_PER_SEQ * seqs, seqs * limits.max_blocks_per_seq + tokens)
        self._query_starts = self.upload.field(seqs + 1)
        self._kv_lens = self.upload.field(seqs)
        self._planned: dict[int, Field] = {}

        # By sequence.
        self.query_starts = self._query_starts.device
        self.kv_lens = self._kv_lens.device
        self.block_tables = device.zeros((seqs, limits.max_blocks_per_seq), int32)
        # By token. A slot is `block * block_size + row`, and `token_seqs` says whose token it is.
        self.token_ids = device.zeros(tokens, int32)
        self.positions = device.zeros(tokens, int32)
        self.slots = device.zeros(tokens, int32)
        self.token_seqs = device.zeros(tokens, int32)

        self.set_lengths(np.zeros(0, int32), np.zeros(0, int32))

    def set_lengths(self, query_lens: HostArray, kv_lens: HostArray) -> None:
        """Starts a step. The `host_` mirrors are what `plan` reads."""
        self.num_seqs = count = len(kv_lens)
        self.host_query_lens = query_lens
        self.host_query_starts = self._query_starts.host[: count + 1]
        np.add.accumulate(query_lens, out=self.host_query_starts[1:])
        self.host_kv_lens = self._kv_lens.host[:count]
        self.host_kv_lens[:] = kv_lens
        self.num_tokens = int(self.host_query_starts[count])
        self.decode_only = self.num_tokens == count

    def field(self, owner: object, *shape: int) -> Field:
        """Room in the step's upload for what `plan` works out. Each owner always gets the same field."""
        if id(owner) not in self._planned:
            self._planned[id(owner)] = self.upload.field(*shape)
        return self._planned[id(owner)]
