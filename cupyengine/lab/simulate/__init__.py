"""The real scheduler and allocator on a workload, with no model."""
