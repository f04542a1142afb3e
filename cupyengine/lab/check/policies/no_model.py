"""The real engine and scheduler with no model under them, on which policies are checked and timed."""

import numpy as np

from cupyengine.cache.allocator import Allocator
from cupyengine.device import int32
from cupyengine.engine.engine import Engine
from cupyengine.engine.input_processor import InputProcessor
from cupyengine.engine.runner.model_runner import Launched
from cupyengine.engine.scheduler.policies import Policies
from cupyengine.engine.scheduler.retention import ReadScores
from cupyengine.engine.scheduler.step import Step
from cupyengine.variant import Limits

VOCAB_SIZE = 2**16


class NoModel:
    """A runner that computes nothing, and samples token 0."""

    def launch(self, step: Step, allocator: Allocator) -> Launched:
        return Launched(lambda: np.zeros(len(step.seqs), int32))


def engine_without_model(limits: Limits, policies: Policies, read_scores: ReadScores | None = None) -> Engine:
    scheduler = policies.build_scheduler(limits, policies.build_dropper(limits, None, read_scores))
    return Engine(scheduler, NoModel(), InputProcessor(scheduler.limits, VOCAB_SIZE, 0), {})
