"""A sliding window must save the reading of what lies behind it, and not merely mask it."""

import pytest

from cupyengine.device import bfloat16, float16
from cupyengine.device.sanitizer.device import SanitizedDevice
from cupyengine.lab.trial import Trial
from cupyengine.ops.attention import AttentionSpec
from cupyengine.ops.cases.attention import AttentionCase
from cupyengine.registry.choice import Choice
from tests.commands import needs_sanitizer

pytestmark = [pytest.mark.slow, needs_sanitizer]


SPECS = {
    "window": AttentionSpec(float16, 2, 1, 64, window=100),
    "sinks": AttentionSpec(bfloat16, 6, 2, 80, block_size=32, window=40, sinks=4),
}


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
@pytest.mark.parametrize("queries", [(), (5,)], ids=["decode", "prefill"])
@pytest.mark.parametrize("name", ["naive", "split_kv", "flash"])
def test_the_bytes_read_do_not_grow_with_the_context(registry, name, queries, spec):
    device, moved, requests = SanitizedDevice(), [], []
    for length in (200, 4200):
        case = AttentionCase(spec, (length,), queries)
        trial = Trial(registry, Choice(registry.named("attention", name)), device, case)
        with device.counting() as counts:
            trial.call.run()
        trial.verify()
        moved.append(sum(kernel.moved for kernel in counts))
        requests.append(sum(kernel.requests.total() for kernel in counts))
    assert case.cost().bytes <= moved[1] < 1.05 * moved[0]
    assert requests[1] < 1.05 * requests[0]
