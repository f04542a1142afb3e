"""Weight-only quantisation: projections that are packed as they load, or that a checkpoint has packed."""
