"""Reads benchmark suites, and runs their cases."""
