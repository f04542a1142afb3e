"""The variants of one case, timed in turns. One that fails drops out, and the others go on."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager

from cupyengine.errors import InputError, with_type
from cupyengine.lab.bench.kinds.base import BenchOutcome, Measured, NotApplicable, Refused, Skipped
from cupyengine.lab.bench.timing.rounds import Round, TimeBudget, Timed, interleave, noise
from cupyengine.lab.compare import Mismatch


class InterleavedTimer:
    """Owns what is to be timed and each outcome, both by label."""

    def __init__(self) -> None:
        self.outcomes: dict[str, BenchOutcome] = {}
        self.timed: dict[str, Timed] = {}

    @contextmanager
    def judging(self, label: str) -> Iterator[None]:
        """A failure inside becomes the variant's outcome, in place of any time."""
        try:
            yield
        except NotApplicable as reason:
            self.outcomes[label] = Skipped(str(reason))
        except (Mismatch, InputError) as error:
            self.outcomes[label] = Refused(str(error))
        except Exception as error:
            self.outcomes[label] = Refused(with_type(error))

    def add(self, label: str, timed: Timed) -> None:
        self.timed[label] = timed

    def run(self, budget: TimeBudget, *, noise_floor: bool = True) -> None:
        """For the noise floor, the first variant takes part twice."""
        turns: dict[str | None, Timed] = {
            label: Timed(functools.partial(self._round, label, timed.round), timed.calls)
            for label, timed in self.timed.items()
        }
        first = next(iter(self.timed), None)
        twin = {None: turns[first]} if noise_floor and turns else {}
        samples = interleave(turns | twin, budget)
        floor = noise(samples[first], samples[None]) if twin and first not in self.outcomes else None
        for label in self.timed:
            self.outcomes.setdefault(label, Measured(samples[label], {"noise": floor}))

    def measured(self) -> dict[str, Measured]:
        return {label: outcome for label, outcome in self.outcomes.items() if isinstance(outcome, Measured)}

    def _round(self, label: str, take: Round) -> float:
        if label not in self.outcomes:
            with self.judging(label):
                return take()
        return 0.0
