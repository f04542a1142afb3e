"""A request on its way through the engine, and the updates that come back from the engine's thread."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.request import Request, Sequence
from cupyengine.serve.http.bodies import CompletionRequest


@dataclass(frozen=True, slots=True)
class Delta:
    """What a choice has gained since its last delta."""

    choice: int
    request: Request
    """The event loop may read its prompt and `prompt_logprobs`, which no longer change."""
    text: str
    token_ids: list[int]
    logprobs: list[TokenLogprobs] | None
    finish_reason: str | None
    stop_reason: int | str | None


Update = list[Delta] | Exception
"""An empty list says that the engine has taken the request."""


def count_ended(deltas: list[Delta]) -> int:
    return sum(delta.finish_reason is not None for delta in deltas)


@dataclass(slots=True)
class _Cursor:
    seq: Sequence
    pieces: int = 0
    tokens: int = 0


@dataclass(eq=False)
class RequestHandle:
    """The event loop owns `updates`. The engine's thread owns the rest, until the last choice has ended."""

    completion: CompletionRequest
    updates: "asyncio.Queue[Update]" = field(default_factory=asyncio.Queue)
    requests: list[Request] = field(default_factory=list)
    unfinished: dict[int, _Cursor] = field(default_factory=dict)

    def follow(self, requests: list[Request]) -> None:
        self.requests = requests
        self.unfinished = dict(enumerate(_Cursor(seq) for request in requests for seq in request.sequences))

    def take_deltas(self) -> list[Delta]:
        deltas = []
        for choice, cursor in list(self.unfinished.items()):
            seq = cursor.seq
            if len(seq.output) == cursor.tokens:
                continue
            pieces = seq.text.pieces[cursor.pieces :] if seq.text else []
            logprobs = None if seq.logprobs is None else seq.logprobs[cursor.tokens :]
            tokens = seq.output[cursor.tokens :]
            if self.completion.prompt_only:  # the engine always draws one token
                delta = Delta(choice, seq.request, "", [], logprobs and [], "length", None)
            else:
                ending = (seq.finish_reason, seq.stop_reason)
                delta = Delta(choice, seq.request, "".join(pieces), tokens, logprobs, *ending)
            deltas.append(delta)
            cursor.pieces, cursor.tokens = cursor.pieces + len(pieces), len(seq.output)
            if seq.finish_reason:
                del self.unfinished[choice]
        return deltas

    async def next_update(self) -> list[Delta]:
        if isinstance(update := await self.updates.get(), Exception):
            raise update
        return update

    async def deltas(self) -> AsyncIterator[list[Delta]]:
        """Until every choice has ended. A request that is not streamed has one delta for each choice."""
        remaining = self.completion.choices
        while remaining:
            deltas = await self.next_update()
            remaining -= count_ended(deltas)
            yield deltas
