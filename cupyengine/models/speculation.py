"""What speculative decoding asks of a model: that a rejected draft leaves no trace in it.

Keys and values are safe, since they are written by position, and the next step writes over a draft's.
State that sums up several tokens is not, so whatever keeps such state is refused.
"""

from typing import NoReturn

from cupyengine.errors import OptionError
from cupyengine.models.attention_pair import AttentionPair

MOST_DRAFTS = 256
"""In one step, of all its sequences. With more rows the products are bound by arithmetic."""


def refuse_drafts(why: str) -> NoReturn:
    raise OptionError(("speculative_config",), f"speculative_config cannot be used here: {why}", named=True)


def require_verifies_drafts(pair: AttentionPair) -> None:
    name = pair.decode.name
    if pair.splits_steps:
        refuse_drafts(
            f"drafts would pass by the decode variant {name!r}; give one `attention` for both phases"
        )
    if pair.decode.block_planes:
        refuse_drafts(f"rejected drafts would stay in the per-block memory of attention {name!r}")
    if pair.spec.block_scores:
        refuse_drafts("the retention policy goes by scores, to which rejected drafts would add")
