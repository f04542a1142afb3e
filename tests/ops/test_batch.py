"""What a plugin can rely on in a step's batch, and in the limits that it is built for."""

from cupyengine.plugin import Batch, Limits
from tests.tiny import tiny_llm


def test_an_owner_has_a_field_for_each_shape(cpu):
    batch, owner = Batch(cpu, Limits(max_model_len=16, max_num_seqs=2)), object()
    small, large = batch.field(owner, 4), batch.field(owner, 100, 2)
    large.host[:] = 7
    assert (small.host.tolist(), large.host.shape) == ([0] * 4, (100, 2))
    assert batch.field(owner, 4) is batch.field(owner) is small
    assert batch.field(batch, 4) is not small


def test_an_operation_is_told_a_num_blocks_that_was_given():
    assert tiny_llm(num_blocks=64)._loaded.runner.sampler.limits.num_blocks == 64
