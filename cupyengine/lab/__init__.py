"""Checking, timing and simulating the parts of the engine."""
