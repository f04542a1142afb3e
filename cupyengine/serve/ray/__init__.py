"""Spreads a run over several engines, with Ray."""
