"""Which check each kind with no kernel gets."""

from cupyengine.lab.check.policies.allocator import allocator_for, check_allocator
from cupyengine.lab.check.policies.drafter import check_drafter
from cupyengine.lab.check.policies.retention import check_retention
from cupyengine.lab.check.policies.scheduling import check_scheduling
from cupyengine.registry.choice import Wanted, choose
from cupyengine.registry.discovery import Registry


def check_policy(registry: Registry, kind: str, wanted: Wanted, allocator_runs: int = 100) -> int:
    """Returns how many calls, requests or steps the variant served. Raises Mismatch."""
    if kind == "retention":
        return check_retention(registry, wanted)
    if kind == "scheduling":
        return check_scheduling(registry, choose(registry, kind, wanted))
    if kind == "drafter":
        return check_drafter(registry, choose(registry, kind, wanted))
    return check_allocator(allocator_for(registry, kind, wanted), runs=allocator_runs)
