"""What the scheduler hands to the runner."""

from dataclasses import dataclass

import numpy as np

from cupyengine.cache.allocator import Copies
from cupyengine.device import HostArray
from cupyengine.engine.progress import Progress
from cupyengine.engine.request import Sequence


@dataclass(slots=True)
class Step:
    """One forward pass. Sequence `i` computes the `counts[i]` tokens before position `ends[i]`."""

    seqs: list[Sequence]
    seats: HostArray
    counts: HostArray
    ends: HostArray
    samples: HostArray
    """Whether those are its last known tokens, so that the next is sampled."""
    decode_only: bool
    """Whether every count is 1."""
    copies: Copies
    seated: list[Sequence]
    """Those that have taken a seat since the last step."""
    progress: Progress
    drafts: HostArray | None = None
    """How many of each one's last tokens are drafts, if any is. A token is sampled after each too."""

    def add_drafts(self, drafts: HostArray) -> None:
        self.drafts, self.decode_only = drafts, False
        self.counts, self.ends = self.counts + drafts, self.ends + drafts

    def sampled_rows(self) -> tuple[HostArray, HostArray]:
        """For each row of the step's logits: the index of its sequence, and how many tokens it follows."""
        if self.drafts is None:
            return np.arange(len(self.seqs)), self.ends
        owners = np.arange(len(self.seqs)).repeat(self.drafts + 1)
        from_last = (self.drafts + 1).cumsum()[owners] - np.arange(1, len(owners) + 1)
        return owners, self.ends[owners] - from_last

    def move_single_queries_last(self) -> None:
        rows = np.argsort(self.counts == 1, kind="stable")
        self.seqs = [self.seqs[row] for row in rows.tolist()]
        self.seats, self.counts = self.seats[rows], self.counts[rows]
        self.ends, self.samples = self.ends[rows], self.samples[rows]
