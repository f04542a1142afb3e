"""Checks an allocator or an eviction policy with seeded sequences of calls."""
