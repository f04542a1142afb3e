"""Checks the variants in plugins against their references."""
