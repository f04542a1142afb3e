"""Finds a checkpoint, and reads its config and its tensors."""
