"""Turns a step's upload into the batch's arrays.

Block tables and tokens stay on the device, a row per seat. A step uploads only what is new, so its
cost on the host does not grow with the context, and a sampled token never has to come back first.
"""

from abc import ABC, abstractmethod

import numpy as np

from cupyengine.device import Array, Device, HostArray, int32
from cupyengine.ops.base import OnHost, Operation
from cupyengine.ops.batch import Batch
from cupyengine.variant import Limits, ceil_div

UPDATE_WORDS = 5
"""
A row of `updates` is (seat, at, first block, new blocks, new tokens). From `at` on, the upload's tail has
the new blocks, then the new tokens.
"""


class SeatStore:
    """What the device remembers of each running sequence."""

    def __init__(self, device: Device, limits: Limits) -> None:
        self.tables = device.zeros((limits.max_num_seqs, limits.max_blocks_per_seq), int32)
        self.tokens = device.zeros((limits.max_num_seqs, limits.max_model_len + 1), int32)


class Unpack(Operation[None], ABC):
    kind = "unpack"

    @abstractmethod
    def run(self, batch: Batch, updates: Array, store: SeatStore) -> None:
        """
        Applies a row of `updates` per sequence to `store`; its new tokens are the first of its queries.
        Then fills the batch's `block_tables`, `token_ids`, `positions`, `slots` and `token_seqs`.
        """


def locate(
    query_starts: HostArray, kv_lens: HostArray, block_tables: HostArray, block_size: int, num_tokens: int = 0
) -> dict[str, HostArray]:
    """The `token_seqs`, `positions` and `slots` of a batch. Any more of `num_tokens` are spare rows."""
    seqs = np.repeat(np.arange(len(kv_lens)), np.diff(query_starts))
    positions = np.maximum(kv_lens[seqs] - query_starts[seqs + 1] + np.arange(len(seqs)), 0)
    slots = block_tables[seqs, positions // block_size] * block_size + positions % block_size
    slots[kv_lens[seqs] == 0] = -1
    found, spare = (
        {"token_seqs": seqs, "positions": positions, "slots": slots},
        max(num_tokens - len(seqs), 0),
    )
    return {
        name: np.append(values, [-(name == "slots")] * spare).astype(int32) for name, values in found.items()
    }


class ReferenceUnpack(OnHost, Unpack):
    """NumPy, through the host."""

    def run(self, batch: Batch, updates: Array, store: SeatStore) -> None:
        read, write, tail = self.device.to_host, self.device.write, batch.upload.tail.device
        starts, lengths = batch.host_query_starts.tolist(), batch.host_kv_lens.tolist()
        for seq, (seat, at, first, blocks, tokens) in enumerate(read(updates[: batch.num_seqs]).tolist()):
            ids, end = batch.token_ids[starts[seq] : starts[seq + 1]], lengths[seq]
            if end == 0:
                write(ids, np.zeros(len(ids), int32))
                continue
            table, queries = store.tables[seat], store.tokens[seat, end - len(ids) : end]
            write(table[first : first + blocks], read(tail[at : at + blocks]))
            write(queries[:tokens], read(tail[at + blocks : at + blocks + tokens]))
            used = ceil_div(end, self.limits.block_size)
            write(batch.block_tables[seq, :used], read(table[:used]))
            write(ids, read(queries))
        tables = read(batch.block_tables[: batch.num_seqs])
        located = locate(batch.host_query_starts, batch.host_kv_lens, tables, self.limits.block_size)
        for name, values in located.items():
            write(getattr(batch, name)[: batch.num_tokens], values)
