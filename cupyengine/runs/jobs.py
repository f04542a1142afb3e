"""Feeds an engine a list of requests, and gives back each one's outcome in the same order."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cupyengine.config.sampling_params import SamplingParams
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import Rendered
from cupyengine.engine.outputs import TokenLogprobs
from cupyengine.engine.request import Request
from cupyengine.errors import InputError
from cupyengine.tokenizer.chat_template import ChatTemplate


@dataclass(frozen=True, slots=True)
class Job:
    index: int
    """Its place in the whole run, which seeds it if it has no seed."""
    prompt: Any
    """Whatever `LLM.generate` takes, `{"messages": [...]}`, or LazyTokens."""
    params: SamplingParams
    arrival_s: float = 0.0
    refusal: str | None = None
    """Why it is to be rejected, if that is known already."""


@dataclass(frozen=True, slots=True)
class Outcome:
    """A job that has ended: its request if it got that far, and its error if it has one."""

    job: Job
    request: Request | None
    error: str | None

    def row(self) -> dict[str, Any]:
        """As `run --output` has it, less the number of the run."""
        request, prompt = self.request, self.job.prompt
        text = request.prompt_text if request else prompt if isinstance(prompt, str) else None
        row: dict[str, Any] = {"index": self.job.index, "prompt": text}
        if request is None or self.error:
            return row | {"error": self.error}
        row["outputs"] = [
            {
                "text": seq.output_text,
                "token_ids": seq.output,
                "finish_reason": seq.finish_reason,
                "logprobs": _plain(seq.logprobs),
            }
            for seq in request.sequences
        ]
        if request.prompt_logprobs is not None:
            row["prompt_logprobs"] = _plain(request.prompt_logprobs)
        return row


def run_jobs(
    engine: Engine,
    jobs: Sequence[Job],
    chat_template: ChatTemplate | None = None,
    *,
    wait: Callable[[float], None] = time.sleep,
    on_step: Callable[[int], None] = lambda ended: None,
) -> Iterator[Outcome]:
    """
    A job that cannot be served has an error, and the others go on. `wait` passes the idle time before
    an arrival, and `on_step` is told after each step how many more jobs have ended.
    """
    arrivals = deque(sorted(range(len(jobs)), key=lambda place: jobs[place].arrival_s))
    places: dict[Request, int] = {}
    ready: dict[int, Outcome] = {}
    start, due = engine.clock(), 0
    try:
        while due < len(jobs):
            before, now = len(ready), engine.clock()
            if not engine.busy and (arrival := start + jobs[arrivals[0]].arrival_s) > now:
                wait(arrival - now)
                now = max(engine.clock(), arrival)
            while arrivals and start + jobs[arrivals[0]].arrival_s <= now:
                job = jobs[place := arrivals.popleft()]
                try:
                    request = _prepare(engine, job, chat_template)
                except InputError as error:
                    ready[place] = Outcome(job, None, str(error))
                    continue
                engine.submit(request)
                request.arrived, places[request] = start + job.arrival_s, place
            for request in engine.step() if engine.busy else ():
                place = places.pop(request)
                ready[place] = Outcome(jobs[place], request, request.error)
            on_step(len(ready) - before)
            while due in ready:
                yield ready.pop(due)
                due += 1
    finally:
        for request in places:
            engine.abort(request)


def _prepare(engine: Engine, job: Job, chat_template: ChatTemplate | None) -> Request:
    prompt = job.prompt
    try:
        if job.refusal:
            raise InputError(job.refusal)
        if prompt in ("", {"prompt": ""}):  # in a file, it is a gap, even if the model could start from BOS
            raise InputError("the prompt is empty")
        if chat_template and isinstance(prompt, dict) and "messages" in prompt:
            prompt = Rendered(chat_template.render(prompt["messages"]))
    except InputError:
        engine.reject()
        raise
    return engine.prepare(prompt, job.params, job.index)


def _plain(positions: Sequence[TokenLogprobs | None] | None) -> list[Any] | None:
    if positions is None:
        return None
    return [
        found
        and {str(token): {"logprob": entry.logprob, "rank": entry.rank} for token, entry in found.items()}
        for found in positions
    ]
